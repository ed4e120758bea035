/** The chosen project is a part of the URL, so that a link shows the same to whoever opens it. */
import { useSearchParams } from "wouter";

/** `undefined` stands for all projects. */
export function useProject(): string | undefined {
  return useSearchParams()[0].get("project") ?? undefined;
}

export function useHref(): (path: string) => string {
  const project = useProject();
  return (path) => (project ? `${path}${path.includes("?") ? "&" : "?"}${new URLSearchParams({ project })}` : path);
}

/** A piece of a page's state that is kept in the URL. */
export function useParameter(name: string): [string, (value: string) => void] {
  const [parameters, setParameters] = useSearchParams();
  const set = (value: string): void => {
    const next = new URLSearchParams(location.search);
    if (value) next.set(name, value);
    else next.delete(name);
    setParameters(next, { replace: true });
  };
  return [parameters.get(name) ?? "", set];
}
