import { Component, Suspense, type ReactNode } from "react";

import { Loading, Notice } from "./Page";

/** Keeps a part that is still loading, or that has failed, from blanking the rest of the page. */
export class Contained extends Component<{ children: ReactNode }, { error?: Error }> {
  state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  render(): ReactNode {
    const { error } = this.state;
    if (error)
      return <Notice tone="bad">{`This part of the console has failed, so reload the page: ${error.message}`}</Notice>;
    return <Suspense fallback={<Loading />}>{this.props.children}</Suspense>;
  }
}
