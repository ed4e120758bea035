import { useMutation } from "@tanstack/react-query";
import { useEffect, useRef, useState, type FormEvent, type ReactNode } from "react";

import { Copyable } from "../components/Copy";
import { Input } from "../components/Input";
import { Meter } from "../components/Meter";
import { closeDialog, toast } from "../components/Overlays";
import { Notice } from "../components/Page";
import { flag, hostler } from "../lib/command";
import { bytes } from "../lib/format";
import { send } from "../lib/upload";

export default function IsoUpload({ nodes }: { nodes: string[] }): ReactNode {
  const [file, setFile] = useState<File>();
  const [name, setName] = useState("");
  const [only, setOnly] = useState("");
  const [[node, done], setProgress] = useState(["", 0]);
  const cancel = useRef<AbortController>(null);
  useEffect(() => () => cancel.current?.abort(), []);
  const upload = useMutation({
    networkMode: "always",
    async mutationFn(chosen: File) {
      const { signal } = (cancel.current = new AbortController());
      const failures: string[] = [];
      for (const to of only ? [only] : nodes) {
        const path = `nodes/${encodeURIComponent(to)}/isos/${encodeURIComponent(name.trim())}`;
        await send(chosen, path, (sent) => setProgress([to, sent]), signal).catch((error: Error) =>
          failures.push(`on ${to}: ${error.message}`),
        );
      }
      if (failures.length > 0) throw new Error(failures.join("; "));
    },
  });
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    if (!file) return;
    upload.mutate(file, {
      onSuccess() {
        closeDialog();
        toast("Uploaded. It is listed once its nodes have reported it.");
      },
    });
  };
  const choose = (chosen?: File): void => {
    setFile(chosen);
    setName(chosen?.name ?? "");
  };
  const words = [
    file ? `./${file.name}` : "FILE",
    ...flag("--name", name !== file?.name && name),
    ...flag("--node", only),
  ];
  return (
    <form onSubmit={submit}>
      <p>Every project can use it. A VM that has it in a drive runs only on the nodes that have it.</p>
      <fieldset disabled={upload.isPending}>
        <div className="input">
          <label htmlFor="iso">File</label>
          <input id="iso" type="file" accept=".iso" onChange={(event) => choose(event.target.files?.[0])} />
        </div>
        <Input label="Name" value={name} onChange={setName} hint="It ends in .iso" />
        <Input label="Copy it to" value={only} onChange={setOnly} options={nodes} blank="Every node" />
      </fieldset>
      {upload.isPending && file && (
        <p>
          Sending to {node} <Meter label="Sent" value={done} limit={file.size} format={bytes} isProgress />
        </p>
      )}
      {upload.error && <Notice tone="bad">{upload.error.message}</Notice>}
      <Copyable label="Copy command" text={hostler(undefined, "iso", "upload", ...words)} />
      <div className="actions">
        <button type="button" onClick={closeDialog}>
          Cancel
        </button>
        <button className="primary" disabled={!file || !name || nodes.length === 0 || upload.isPending}>
          Upload
        </button>
      </div>
    </form>
  );
}
