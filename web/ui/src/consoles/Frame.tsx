/** What both consoles have: a connection that is made again, full screen, and a way to type text. */
import { useEffect, useRef, useState, type FormEvent, type ReactNode, type RefObject } from "react";

import { openSocket } from "../api/session";
import type { Vm } from "../api/types";
import { Phase } from "../components/Badge";
import { Input } from "../components/Input";
import { closeDialog, openDialog } from "../components/Overlays";
import { sentence } from "../lib/format";

const RETRY = 1_500;

export interface Connection {
  isOpen: boolean;
  /** Why it is not. */
  why: string;
}

/**
 * Opens the stream whenever the VM runs, and so again after a restart or a migration. `attach` puts each socket to use,
 * calls `ready` once the guest can be seen, and returns what undoes that.
 */
export function useConnection(
  vm: Vm,
  stream: "vnc" | "console",
  attach: (socket: WebSocket, ready: () => void) => () => void,
): Connection {
  const [connection, setConnection] = useState<Connection>({ isOpen: false, why: "" });
  const [attempt, setAttempt] = useState(0);
  const { id, project } = vm;
  const isOn = ["Running", "Paused", "Migrating"].includes(vm.phase);
  useEffect(() => {
    if (!isOn) return;
    const socket = openSocket(`vms/${id}/${stream}`, project ? { project } : {});
    const detach = attach(socket, () => setConnection({ isOpen: true, why: "" }));
    let timer: number | undefined;
    const closed = ({ reason }: CloseEvent): void => {
      setConnection({ isOpen: false, why: reason });
      timer = window.setTimeout(() => setAttempt((count) => count + 1), RETRY);
    };
    socket.addEventListener("close", closed);
    return () => {
      clearTimeout(timer);
      socket.removeEventListener("close", closed);
      detach();
      socket.close();
      setConnection((last) => ({ ...last, isOpen: false }));
    };
  }, [id, project, stream, attach, isOn, attempt]);
  return isOn ? connection : { isOpen: false, why: "it connects once the VM runs" };
}

function TextToType({ hint, onType }: { hint?: string; onType: (text: string) => void }): ReactNode {
  const [text, setText] = useState("");
  const submit = (event: FormEvent): void => {
    event.preventDefault();
    closeDialog();
    onType(text);
  };
  return (
    <form onSubmit={submit}>
      <Input label="Text" type="lines" hint={hint} value={text} onChange={setText} />
      <div className="actions">
        <button type="button" onClick={closeDialog}>
          Cancel
        </button>
        <button className="primary">Type it</button>
      </div>
    </form>
  );
}

interface Props {
  connection: Connection;
  target: RefObject<HTMLDivElement | null>;
  onType: (text: string) => void;
  typingHint?: string;
  buttons?: ReactNode;
}

export function Frame({ connection: { isOpen, why }, target, onType, typingHint, buttons }: Props): ReactNode {
  const frame = useRef<HTMLDivElement>(null);
  const fullScreen = useRef<HTMLButtonElement>(null);
  return (
    <div
      className="console"
      ref={frame}
      // The guest gets every other key, Tab too.
      onKeyDownCapture={(event) => {
        if (!event.ctrlKey || event.key !== "]") return;
        event.stopPropagation();
        event.preventDefault();
        fullScreen.current?.focus();
      }}
    >
      <div className="actions">
        <span role="status">
          <Phase phase={isOpen ? "Connected" : "Not connected"} tone={isOpen ? "good" : "busy"} />{" "}
          <span className="muted">{isOpen ? "Ctrl-] takes the keyboard back" : sentence(why)}</span>
        </span>
        <span className="spacer" />
        {buttons}
        <button
          disabled={!isOpen}
          onClick={() => openDialog("Type text into the guest", <TextToType hint={typingHint} onType={onType} />)}
        >
          Type text
        </button>
        <button
          ref={fullScreen}
          onClick={() =>
            void (document.fullscreenElement ? document.exitFullscreen() : frame.current?.requestFullscreen())
          }
        >
          Full screen
        </button>
      </div>
      <div className="display" ref={target} />
    </div>
  );
}
