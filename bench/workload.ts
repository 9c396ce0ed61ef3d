/** The result of one measurement of one implementation. */
export interface Sample {
  /** Operations per second of CPU time. Ratios compare this value. */
  readonly rate: number;
  /** Additional table columns by heading, such as `{ "p99 ms": 4.2 }`. */
  readonly columns?: Readonly<Record<string, number>>;
}

/** Sets up, measures and tears down one implementation. It verifies every result and throws on a mismatch. */
export type Measurement = () => Promise<Sample>;

export interface Peer {
  readonly name: string;
  readonly measure: Measurement;
  /** The minimum expected ratio of graphport's rate to this peer's. */
  readonly targetRatio?: number;
}

/** A workload that is measured on graphport and on each of `peers`. */
export interface Comparison {
  readonly group: string;
  readonly name: string;
  readonly measureGraphport: Measurement;
  readonly peers: readonly Peer[];
}

/** The cells of a table row, by column heading. */
export type Row = Readonly<Record<string, string | number>>;

/** A unit that the command line selects by `group` or `name`. */
export interface Workload {
  readonly group: string;
  readonly name: string;
  readonly run: () => Promise<Row[]>;
}

export interface Metric {
  readonly label: string;
  readonly value: number;
  readonly upperBound?: number;
}
