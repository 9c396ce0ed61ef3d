import { Counter, collectDefaultMetrics, Gauge, Histogram, Registry } from "@prometheus-io/client";
import type { Activity, Observation, Observer } from "../core/observer.ts";
import { OPERATOR_ROLE } from "../core/roles.ts";
import type { Runtime } from "../runtime/index.ts";
import type { Route } from "../transport/http/index.ts";

/** From the duration of one commit to that of a long run. */
const DURATION_BUCKETS_SECONDS = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600];

/** Bounds the cardinality of the `name` label: MCP servers name their own tools, and node names may be computed. */
const MAX_NAMES_PER_KIND = 200;

/** The help text of the gauge for each field of `runtime.load`. */
const LOAD_GAUGES = [
  ["working", "Runs that execute in this process."],
  ["waiting", "Runs of this process that wait for their thread or for a slot."],
  ["backlog", "Threads of the whole cluster with a run that waits for a worker."],
] as const;

type WorkCounts = Awaited<ReturnType<Runtime["countScheduledWork"]>>;

/** These describe the store, so every process of a cluster reports the same values. */
const WORK_GAUGES: readonly { name: string; help: string; read(counts: readonly WorkCounts[]): number }[] = [
  {
    name: "graphport_work_scheduled",
    help: "Timers, deadlines, scheduled messages and other work items that have a due time.",
    read: (counts) => sumValues(counts.map(({ scheduledCount }) => scheduledCount)),
  },
  {
    name: "graphport_work_due",
    help: "Work items that are due and not yet handled.",
    read: (counts) => sumValues(counts.map(({ dueCount }) => dueCount)),
  },
  {
    name: "graphport_work_late_seconds",
    help: "How long the most overdue work item has been due.",
    read: (counts) => Math.max(...counts.map(getLateSeconds)),
  },
];

/** Records a runtime's activities as Prometheus metrics. */
export class Metrics implements Observer {
  readonly #registry = new Registry();
  readonly #durationHistograms: Record<Activity["kind"], Histogram<"name" | "outcome">> = {
    run: this.#createHistogram("run", "Work on a run until it ends, pauses or moves, by agent."),
    node: this.#createHistogram("node", "Attempts at a node."),
    model: this.#createHistogram("model_call", "Calls of a model."),
    tool: this.#createHistogram("tool_call", "Calls of a tool."),
    commit: this.#createHistogram("commit", "Transactions that write to the store."),
  };
  readonly #tokenCounter = new Counter({
    name: "graphport_model_tokens_total",
    help: "Tokens that models reported.",
    labelNames: ["name", "type"],
    registers: [this.#registry],
  });
  readonly #namesByKind = new Map<Activity["kind"], Set<string>>();

  readonly begin = (activity: Activity): Observation => {
    const histogram = this.#durationHistograms[activity.kind];
    const name = this.#getNameLabel(activity);
    const startedAt = performance.now();
    return {
      begin: this.begin,
      within: invokeCallback,
      end: (outcome, usage) => {
        histogram.observe({ name, outcome }, (performance.now() - startedAt) / 1000);
        if (!usage) return;
        this.#tokenCounter.inc({ name, type: "input" }, usage.inputTokens);
        this.#tokenCounter.inc({ name, type: "output" }, usage.outputTokens);
      },
    };
  };

  /** Serves `/metrics` to operators. Each gauge covers all of `runtimes`. */
  createRoute(runtimes: readonly Runtime[]): Route {
    const registry = this.#registry;
    for (const [field, help] of LOAD_GAUGES) {
      const collect = (): void => gauge.set(sumValues(runtimes.map(({ load }) => load[field])));
      const gauge: Gauge = new Gauge({ name: `graphport_runs_${field}`, help, registers: [registry], collect });
    }
    const workGauges = WORK_GAUGES.map(({ name, help, read }) => ({
      read,
      gauge: new Gauge({ name, help, registers: [registry] }),
    }));
    let hasDefaultMetrics = false;
    return {
      requiredRole: OPERATOR_ROLE,
      matchPath: (path) => (path === "/metrics" ? "private" : undefined),
      async handleRequest(context) {
        if (context.method !== "GET") {
          return context.sendError(405, `/metrics does not allow ${context.method}. Use GET.`, { allow: "GET" });
        }
        // Monitoring the event loop and the garbage collector has a cost, so it starts at the first scrape.
        if (!hasDefaultMetrics) collectDefaultMetrics({ register: registry });
        hasDefaultMetrics = true;
        // The other metrics matter most while the store is unavailable, so a failed count does not fail the scrape.
        const workCounts = await Promise.all(runtimes.map((runtime) => runtime.countScheduledWork())).catch(
          () => undefined,
        );
        for (const { gauge, read } of workGauges) gauge.set(workCounts ? read(workCounts) : Number.NaN);
        context.sendResponse(200, await registry.metrics(), { "content-type": registry.contentType });
      },
    };
  }

  #getNameLabel({ kind, name }: Activity): string {
    const names = this.#namesByKind.getOrInsertComputed(kind, () => new Set());
    if (names.size < MAX_NAMES_PER_KIND) names.add(name);
    return names.has(name) ? name : "other";
  }

  #createHistogram(subject: string, help: string): Histogram<"name" | "outcome"> {
    return new Histogram({
      name: `graphport_${subject}_duration_seconds`,
      help,
      labelNames: ["name", "outcome"],
      buckets: DURATION_BUCKETS_SECONDS,
      registers: [this.#registry],
    });
  }
}

function getLateSeconds({ dueCount, oldestDueAt = 0 }: WorkCounts): number {
  return dueCount > 0 ? Math.max(Date.now() - oldestDueAt, 0) / 1000 : 0;
}

function sumValues(values: readonly number[]): number {
  return values.reduce((sum, value) => sum + value, 0);
}

function invokeCallback<T>(callback: () => T): T {
  return callback();
}
