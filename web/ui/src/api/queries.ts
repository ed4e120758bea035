/** What is fetched and not watched. It is fetched again soon after any change, and every few seconds besides. */
import { QueryClient, useQuery, type UseQueryResult } from "@tanstack/react-query";

import { api, answer } from "./client";
import type { Role, Schemas } from "./types";

export const queries = new QueryClient({
  defaultOptions: { queries: { retry: false, networkMode: "always", gcTime: 30_000 } },
});

const REFRESH_DELAY = 1_000;
let refresh: number | undefined;

export function refreshSoon(): void {
  refresh ??= window.setTimeout(() => {
    refresh = undefined;
    void queries.invalidateQueries({ queryKey: ["cheap"] }, { cancelRefetch: false });
  }, REFRESH_DELAY);
}

export function useFetched<T>(key: unknown[], fetch: () => Promise<T>): UseQueryResult<T> {
  return useQuery({ queryKey: ["cheap", ...key], queryFn: fetch, refetchInterval: 5_000 });
}

/** For what costs the cluster some work. It is fetched again only when its key changes, or after `seconds`. */
export function useCostly<T>(key: unknown[], seconds: number, fetch: () => Promise<T>): UseQueryResult<T> {
  return useQuery({
    queryKey: ["costly", ...key],
    queryFn: fetch,
    refetchInterval: seconds * 1000,
    placeholderData: (last) => last,
  });
}

export function useCaller(): UseQueryResult<Schemas["CallerView"]> {
  return useQuery({
    queryKey: ["caller"],
    queryFn: () => answer(api.GET("/v1/whoami")),
    refetchInterval: 3_000,
    staleTime: 3_000,
  });
}

/** The project that something new goes into: the chosen one, or else the user's own. */
export function homeProject(chosen?: string): string {
  return chosen ?? queries.getQueryData<Schemas["CallerView"]>(["caller"])?.project ?? "default";
}

const ROLES: Role[] = ["viewer", "console", "operator", "admin"];

/** Only what is shown rests on this. The scheduler decides about every call. */
export function useRights(): { has: (least: Role) => boolean; isConfined: boolean } {
  const caller = useCaller().data;
  return {
    has: (least) => !!caller && ROLES.indexOf(caller.role) >= ROLES.indexOf(least),
    isConfined: !!caller?.project,
  };
}
