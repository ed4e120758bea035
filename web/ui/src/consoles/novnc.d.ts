/** The part of noVNC that the console uses. Its package has no types. */
declare module "@novnc/novnc" {
  export default class RFB extends EventTarget {
    constructor(target: HTMLElement, socket: WebSocket);
    scaleViewport: boolean;
    background: string;
    disconnect(): void;
    focus(): void;
    sendCredentials(credentials: { password: string }): void;
    sendCtrlAltDel(): void;
    /** Without `isDown`, the key is pressed and let go. */
    sendKey(keysym: number, code: string | null, isDown?: boolean): void;
  }
}
