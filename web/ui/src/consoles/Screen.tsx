import RFB from "@novnc/novnc";
import { useCallback, useRef, useState, type FormEvent, type ReactNode } from "react";

import type { Vm } from "../api/types";
import { Input } from "../components/Input";
import { toast } from "../components/Overlays";
import { Frame, useConnection } from "./Frame";

const KEYSYMS: Record<string, number | undefined> = { "\n": 0xff0d, "\t": 0xff09 };
const SHIFT = 0xffe1;
/** What needs Shift on a US keyboard. QEMU does not press it by itself. */
const SHIFTED = /[A-Z~!@#$%^&*()_+{}|:"<>?]/;
/** A guest's keyboard buffer is small. */
const KEY_PAUSE = 20;

async function type(screen: RFB, text: string): Promise<void> {
  // A password with a character left out would be worse than none.
  const foreign = /[^\n\t -~]/u.exec(text);
  if (foreign) return toast(`A US keyboard has no key for “${foreign[0]}”, so nothing was typed.`);
  for (const character of text) {
    const isShifted = SHIFTED.test(character);
    if (isShifted) screen.sendKey(SHIFT, null, true);
    screen.sendKey(KEYSYMS[character] ?? character.charCodeAt(0), null);
    if (isShifted) screen.sendKey(SHIFT, null, false);
    await new Promise((resolve) => setTimeout(resolve, KEY_PAUSE));
  }
  screen.focus();
}

export default function Screen({ vm }: { vm: Vm }): ReactNode {
  const target = useRef<HTMLDivElement>(null);
  const screen = useRef<RFB>(null);
  const accepted = useRef<string>(undefined);
  const [password, setPassword] = useState<string>();
  const attach = useCallback((socket: WebSocket, ready: () => void) => {
    const own = (screen.current = new RFB(target.current!, socket));
    let isConnected = true;
    own.scaleViewport = true;
    own.background = "none";
    own.addEventListener("connect", ready);
    own.addEventListener("disconnect", () => (isConnected = false));
    own.addEventListener("credentialsrequired", () =>
      accepted.current ? own.sendCredentials({ password: accepted.current }) : setPassword((typed) => typed ?? ""),
    );
    own.addEventListener("securityfailure", () => {
      accepted.current = undefined;
      toast("The VNC password is wrong.");
    });
    return () => isConnected && own.disconnect();
  }, []);
  const connection = useConnection(vm, "vnc", attach);
  const unlock = (event: FormEvent): void => {
    event.preventDefault();
    accepted.current = password;
    screen.current?.sendCredentials({ password: password ?? "" });
    setPassword(undefined);
  };
  return (
    <>
      {password !== undefined && (
        <form className="toolbar" onSubmit={unlock}>
          <Input label="This VM has a VNC password" type="password" value={password} onChange={setPassword} />
          <button className="primary">Connect</button>
        </form>
      )}
      <Frame
        connection={connection}
        target={target}
        onType={(text) => screen.current && void type(screen.current, text)}
        typingHint="It is typed as on a US keyboard"
        buttons={
          <button disabled={!connection.isOpen} onClick={() => screen.current?.sendCtrlAltDel()}>
            Ctrl-Alt-Del
          </button>
        }
      />
    </>
  );
}
