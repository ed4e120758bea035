import { useMutation } from "@tanstack/react-query";
import { useEffect, useRef, useState, type FormEvent, type ReactNode } from "react";

import { requestId } from "../actions/drafts";
import { applyFile, planFile } from "../api/client";
import { Copyable } from "../components/Copy";
import { Input } from "../components/Input";
import { Meter } from "../components/Meter";
import { closeDialog, toast } from "../components/Overlays";
import { Notice } from "../components/Page";
import { flag, hostler } from "../lib/command";
import { bytes } from "../lib/format";
import { leastSize, send, sumOf } from "../lib/upload";

export default function Upload({ project, shares }: { project?: string; shares: string[] }): ReactNode {
  const [file, setFile] = useState<File>();
  const [{ name, size, share }, setValues] = useState({ name: "", size: "", share: "" });
  const [progress, setProgress] = useState<[doing: string, done: number]>();
  const cancel = useRef<AbortController>(null);
  useEffect(() => () => cancel.current?.abort(), []);

  const upload = useMutation({
    networkMode: "always",
    async mutationFn(chosen: File) {
      const { signal } = (cancel.current = new AbortController());
      const sha256 = await sumOf(chosen, (done) => setProgress(["Reading", done]), signal);
      const volume = {
        type: share ? "volume/nfs" : "volume/file",
        name,
        size,
        image: { sha256 },
        ...(share && { share }),
      };
      const request = JSON.stringify({ id: requestId("volume", name), spec: [volume] });
      // An upload that broke off has left just this volume, and goes on.
      const { changes, waiting } = await planFile(request, project);
      if (!["created", "unchanged"].includes(changes?.[0]?.action ?? ""))
        throw new Error(`there is a volume “${name}” already; choose another name`);
      if (waiting?.[0]) throw new Error(waiting[0]);
      signal.throwIfAborted();
      const id = (await applyFile(request, project)).changes?.[0]?.id ?? name;
      const path = `volumes/${encodeURIComponent(id)}/import?${new URLSearchParams(project ? { project } : {})}`;
      await send(chosen, path, (done) => setProgress(["Sending", done]), signal);
    },
  });
  const onSuccess = (): void => {
    closeDialog();
    toast(`Uploaded. Its node is making ${name}.`);
  };
  const choose = async (chosen?: File): Promise<void> => {
    setFile(chosen);
    if (chosen) setValues({ name: name || chosen.name.split(".")[0]!, size: await leastSize(chosen), share });
  };
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    if (file) upload.mutate(file, { onSuccess });
  };
  const set = (key: string) => (value: string) => setValues({ name, size, share, [key]: value });
  return (
    <form onSubmit={submit}>
      <p>The disk becomes a new volume. It may be raw, qcow2, VMDK, VHDX, VHD or VDI, and may be compressed.</p>
      <fieldset disabled={upload.isPending}>
        <div className="input">
          <label htmlFor="upload">File</label>
          <input id="upload" type="file" onChange={(event) => void choose(event.target.files?.[0])} />
        </div>
        <Input label="Name" value={name} onChange={set("name")} />
        <Input label="Size" value={size} onChange={set("size")} hint="At least that of the disk as its guest sees it" />
        <Input label="Keep it on" value={share} onChange={set("share")} options={shares} blank="A node's own disk" />
      </fieldset>
      {upload.isPending && progress && file && (
        <p>
          {progress[0]} <Meter label={progress[0]} value={progress[1]} limit={file.size} format={bytes} isProgress />
        </p>
      )}
      {upload.error && <Notice tone="bad">{upload.error.message}</Notice>}
      <Copyable
        label="Copy command"
        text={hostler(
          project,
          "volume",
          "import",
          name || "NAME",
          file ? `./${file.name}` : "FILE",
          ...flag("--size", size),
          ...flag("--share", share),
        )}
      />
      <div className="actions">
        <button type="button" onClick={closeDialog}>
          Cancel
        </button>
        <button className="primary" disabled={!file || !name || !size || upload.isPending}>
          Upload
        </button>
      </div>
    </form>
  );
}
