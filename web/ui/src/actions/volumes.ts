import { about, answer, api } from "../api/client";
import type { Volume } from "../api/types";
import type { Action } from "../components/Action";
import { flag, hostler, path } from "../lib/command";
import { deletion } from "./deletion";
import { patching } from "./drafts";

export function growth(volume: Volume): Action {
  const inputs = { size: { label: "Size", initial: volume.size, isRequired: true } };
  const explanation =
    "A running guest sees the new size at once, and then has to grow its own partitions. A volume cannot shrink.";
  return patching(volume, { title: `Grow ${volume.name}`, verb: "Grow", explanation, inputs }, ({ size }) => ({
    size,
  }));
}

export function move(volume: Volume, shares: string[]): Action {
  const options = shares.filter((share) => share !== volume.share);
  return {
    title: `Move ${volume.name}`,
    verb: "Move",
    explanation: "Its data is copied, also under a running guest. A VM fails over only if all its disks are on shares.",
    inputs: {
      share: volume.share
        ? { label: "To", options, blank: "Its node's own disk" }
        : { label: "To", options, initial: options[0], isRequired: true },
    },
    command: ({ share }) =>
      hostler(volume.project, "volume", "move", path(volume), ...flag("--share", share), !share && "--local"),
    run: ({ share }) =>
      answer(
        api.POST("/v1/volumes/{name}/move", { params: about(volume), body: share ? { share } : { local: true } }),
      ).then(() => `Moving ${volume.name}.`),
  };
}

export function volumeDeletion(volume: Volume): Action {
  return deletion(volume, "It is kept in the trash for a while, unless the cluster has none or its room is needed.");
}
