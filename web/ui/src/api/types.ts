/** Names for the API's types, which are generated from its OpenAPI document. */
import type { components } from "./schema";

export type Schemas = components["schemas"];
export type View = Schemas["View"];
export type Kind = View["kind"];
export type ViewOf<K extends Kind> = Extract<View, { kind: K }>;
export type Vm = ViewOf<"vm">;
export type Volume = ViewOf<"volume">;
export type Node = ViewOf<"node">;
export type ResourceKind = Exclude<Kind, "node" | "request">;
export type Resource = ViewOf<ResourceKind>;

export type Plan = Schemas["Plan"];
export type Outcome = Schemas["Outcome"];
export type Problem = Schemas["Problem"];
export type Role = Schemas["Role"];

export const PLURALS = {
  vm: "vms",
  volume: "volumes",
  nic: "nics",
  network: "networks",
  firewall: "firewalls",
  share: "shares",
  repository: "repositories",
  backup_policy: "backup_policies",
  project: "projects",
  node: "nodes",
  request: "requests",
} as const satisfies Record<Kind, string>;
