import type { ReactNode } from "react";
import type { RunStatus } from "../../../src/core/run-status.ts";
import { Icon, type IconName } from "./icon.tsx";

/** Each status has its own icon, so colour is not the only indicator. Tasks and tool calls also use these. */
export const STATUS_DISPLAY: Readonly<Record<RunStatus, { readonly label: string; readonly icon: IconName }>> = {
  working: { label: "Working", icon: "spinner" },
  paused: { label: "Paused", icon: "pause" },
  suspended: { label: "Suspended", icon: "clock" },
  completed: { label: "Completed", icon: "check" },
  failed: { label: "Failed", icon: "cross" },
  cancelled: { label: "Cancelled", icon: "ban" },
  rejected: { label: "Rejected", icon: "alert" },
  submitted: { label: "Queued", icon: "clock" },
};

export function StatusBadge({ status }: { readonly status: RunStatus }): ReactNode {
  return (
    <span className="status-badge" data-status={status}>
      <Icon name={STATUS_DISPLAY[status].icon} />
      {STATUS_DISPLAY[status].label}
    </span>
  );
}

export function StatusIcon({ status }: { readonly status: RunStatus }): ReactNode {
  const { label, icon } = STATUS_DISPLAY[status];
  return (
    <span className="status-icon" data-status={status} role="img" aria-label={label} title={label}>
      <Icon name={icon} />
    </span>
  );
}
