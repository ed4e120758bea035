import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import { useCallback, useEffect, useRef, type ReactNode } from "react";

import type { Vm } from "../api/types";
import { Frame, useConnection } from "./Frame";

/** A guest that writes faster than the terminal draws is cut off at this many bytes, and connected again. */
const BACKLOG = 8 << 20;

export default function Serial({ vm }: { vm: Vm }): ReactNode {
  const target = useRef<HTMLDivElement>(null);
  const terminal = useRef<Terminal>(null);
  useEffect(() => {
    const fit = new FitAddon();
    // A guest is not trusted, so a link that it prints opens nothing.
    const own = (terminal.current = new Terminal({
      fontSize: 14,
      scrollback: 5000,
      linkHandler: { activate: () => undefined },
      theme: { background: "#0c0f0e" },
    }));
    own.loadAddon(fit);
    own.open(target.current!);
    own.writeln("\x1b[37mPress Enter for a prompt.\x1b[0m");
    const observer = new ResizeObserver(() => fit.fit());
    observer.observe(target.current!);
    return () => {
      observer.disconnect();
      own.dispose();
    };
  }, []);
  const attach = useCallback((socket: WebSocket, ready: () => void) => {
    const own = terminal.current!;
    let waiting = 0;
    // The server's first message is empty, and says that the guest's port is open.
    socket.addEventListener("message", ready, { once: true });
    socket.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => {
      if ((waiting += data.byteLength) > BACKLOG) return socket.close();
      own.write(new Uint8Array(data), () => (waiting -= data.byteLength));
    };
    const typing = own.onData(
      (text) => socket.readyState === WebSocket.OPEN && socket.send(new TextEncoder().encode(text)),
    );
    return () => typing.dispose();
  }, []);
  const type = (text: string): void => {
    terminal.current?.input(text.replaceAll("\n", "\r"));
    terminal.current?.focus();
  };
  return <Frame connection={useConnection(vm, "console", attach)} target={target} onType={type} />;
}
