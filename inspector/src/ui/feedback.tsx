import { Component, type ReactNode } from "react";
import { Icon, type IconName } from "./icon.tsx";

interface MessageProps {
  readonly title: string;
  readonly children?: ReactNode;
}

export function EmptyState({ icon, title, children }: MessageProps & { readonly icon: IconName }): ReactNode {
  return (
    <div className="empty-state">
      <Icon name={icon} />
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function ErrorAlert({ title, children }: MessageProps): ReactNode {
  return (
    <div className="error-alert" role="alert">
      <Icon name="alert" />
      <div>
        <strong>{title}</strong>
        {children}
      </div>
    </div>
  );
}

interface LoadingStateProps {
  readonly resourceName: string;
  readonly error?: Error;
}

/** Shows a spinner while a resource loads, or `error` if loading failed. */
export function LoadingState({ resourceName, error }: LoadingStateProps): ReactNode {
  return error ? (
    <EmptyState icon="alert" title={`Cannot load ${resourceName}`}>
      <p role="alert">{error.message}</p>
    </EmptyState>
  ) : (
    <div className="empty-state loading" role="status">
      <Icon name="spinner" />
      Loading {resourceName}…
    </div>
  );
}

/** Confines a render error to its subtree. An untyped agent can emit values that violate the declared types. */
export class ErrorBoundary extends Component<{ readonly children: ReactNode }, { readonly error?: Error }> {
  override state: { readonly error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    const { error } = this.state;
    return error ? <ErrorAlert title="Rendering failed">{error.message}</ErrorAlert> : this.props.children;
  }
}
