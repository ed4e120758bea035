/** Sums a file in the browser, and sends it to a node. Neither step holds the whole file in memory. */
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";

import { Refusal } from "../api/client";
import { proofHeader } from "../api/session";
import type { Schemas } from "../api/types";

const CHUNK = 4 << 20;
const QCOW2_MAGIC = 0x514649fb;
const MIB = 1 << 20;

/** The size that a guest would see, if the file is raw or qcow2. Any other needs more than this. */
export async function leastSize(file: File): Promise<string> {
  const head = new DataView(await file.slice(0, 32).arrayBuffer());
  const isQcow2 = head.byteLength === 32 && head.getUint32(0) === QCOW2_MAGIC;
  const mib = Math.max(Math.ceil((isQcow2 ? Number(head.getBigUint64(24)) : file.size) / MIB), 1);
  return mib % 1024 === 0 ? `${mib / 1024}GiB` : `${mib}MiB`;
}

export async function sumOf(file: File, onProgress: (done: number) => void, signal: AbortSignal): Promise<string> {
  const sum = sha256.create();
  for (let done = 0; done < file.size; done += CHUNK) {
    signal.throwIfAborted();
    sum.update(new Uint8Array(await file.slice(done, done + CHUNK).arrayBuffer()));
    onProgress(done);
  }
  return bytesToHex(sum.digest());
}

/** It uses XMLHttpRequest, since `fetch` does not say how much it has sent. */
export function send(file: File, path: string, onProgress: (done: number) => void, signal: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const request = new XMLHttpRequest();
    request.open("PUT", `/streams/${path}`);
    Object.entries(proofHeader()).forEach(([name, value]) => request.setRequestHeader(name, value));
    request.responseType = "json";
    request.upload.onprogress = (event) => onProgress(event.loaded);
    request.onload = () =>
      request.status < 300 ? resolve() : reject(new Refusal(request.response as Schemas["Refusal"]));
    request.onerror = request.onabort = () => reject(new Error("the upload broke off; try again"));
    signal.addEventListener("abort", () => request.abort());
    request.send(file);
  });
}
