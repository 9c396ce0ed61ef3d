import { type Sandbox, withSandbox } from "../harness/sandbox.ts";
import { formatNumber, formatTarget } from "../table.ts";
import type { Workload } from "../workload.ts";

export interface Timing {
  readonly wallMs: number;
  /** Absent if the work runs outside a measured process. */
  readonly cpuMs?: number;
}

/** A scenario whose cost is compared at `baseSize` and at `SCALE_FACTOR` times that size. */
export interface GrowthScenario {
  readonly name: string;
  /** What the size counts. */
  readonly unit: string;
  readonly baseSize: number;
  /** Starts what the scenario needs, and returns a function that measures it at one size. */
  setUp(sandbox: Sandbox): Promise<(size: number) => Promise<Timing>>;
}

const SCALE_FACTOR = 10;
/** Linear growth gives 10 and quadratic growth 100. The margin allows for cache misses and garbage collection. */
const MAX_GROWTH_RATIO = 20;

export function createGrowthWorkload({ name, unit, baseSize, setUp }: GrowthScenario): Workload {
  const largeSize = SCALE_FACTOR * baseSize;
  const run: Workload["run"] = () =>
    withSandbox(async (sandbox) => {
      const measureAtSize = await setUp(sandbox);
      // Without a warm-up, JIT compilation would inflate the cost at `baseSize` and hide superlinear growth.
      await measureAtSize(baseSize);
      const base = await measureAtSize(baseSize);
      const large = await measureAtSize(largeSize);
      const growthRatio = (large.cpuMs ?? large.wallMs) / (base.cpuMs ?? base.wallMs);
      return [
        {
          Workload: name,
          Size: `${formatChange(baseSize, largeSize)} ${unit}`,
          "CPU ms": large.cpuMs === undefined ? "" : formatChange(base.cpuMs ?? 0, large.cpuMs),
          "Wall ms": formatChange(base.wallMs, large.wallMs),
          Growth: growthRatio,
          Target: formatTarget(`${MAX_GROWTH_RATIO}x`, growthRatio <= MAX_GROWTH_RATIO),
        },
      ];
    });
  return { group: "growth", name, run };
}

function formatChange(from: number, to: number): string {
  return `${formatNumber(from)} → ${formatNumber(to)}`;
}
