export interface PushOptions {
  /** Accepts push notification configs, and delivers their notifications until the runtime closes. Default: false. */
  readonly push?: boolean;
  /** Non-public receivers to allow: host names or IP addresses, each with an optional port, or CIDR ranges. */
  readonly allowPushHosts?: readonly string[];
  /** The timeout of one request to a receiver. Default: 15 seconds. */
  readonly pushTimeoutMs?: number;
  /** How long a notification is retried. Default: 24 hours. */
  readonly pushRetryPeriodMs?: number;
}
