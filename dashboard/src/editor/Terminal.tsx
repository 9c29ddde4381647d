import { FitAddon } from "@xterm/addon-fit";
import { Terminal as Screen } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import { useEffect, useRef, useState } from "preact/hooks";
import { proof } from "../api/client";
import { Button } from "../ui/Button";
import "./xtermStyles";

function connect(screen: Screen, base: string, onEnd: (reason: string) => void) {
  const socket = new WebSocket(
    `${location.origin.replace("http", "ws")}${base}/terminal?rows=${screen.rows}&cols=${screen.cols}`,
    ["crannog", proof()],
  );
  const early: (string | Uint8Array<ArrayBuffer>)[] = [];
  function send(message: (typeof early)[number]) {
    if (socket.readyState === WebSocket.OPEN) socket.send(message);
    else if (socket.readyState === WebSocket.CONNECTING) early.push(message);
  }
  socket.binaryType = "arraybuffer";
  socket.onopen = () => early.splice(0).forEach(send);
  socket.onmessage = ({ data }) => screen.write(new Uint8Array(data));
  socket.onclose = ({ code, reason }) =>
    onEnd(code === 1000 ? "The shell has ended." : reason || "The connection was lost.");
  screen.onData((text) => send(new TextEncoder().encode(text)));
  screen.onBinary((text) => send(Uint8Array.from(text, (character) => character.charCodeAt(0))));
  screen.onResize(({ rows, cols }) => send(JSON.stringify({ rows, cols })));
  return () => {
    socket.onclose = socket.onmessage = null;
    socket.close();
  };
}

export function Terminal({ base }: { base: string }) {
  const host = useRef<HTMLDivElement>(null);
  const [run, setRun] = useState(0);
  const [ending, setEnding] = useState("");
  useEffect(() => {
    const { fontFamily, color, backgroundColor } = getComputedStyle(host.current!);
    const screen = new Screen({
      fontFamily,
      fontSize: 13,
      scrollback: 5000,
      minimumContrastRatio: 4.5,
      theme: { foreground: color, background: backgroundColor },
    });
    const fit = new FitAddon();
    screen.loadAddon(fit);
    screen.open(host.current!);
    // The shell takes Tab, so this is the keyboard's way out.
    screen.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
    fit.fit();
    screen.focus();
    setEnding("");
    const disconnect = connect(screen, base, setEnding);
    const sizing = new ResizeObserver(() => fit.fit());
    sizing.observe(host.current!);
    return () => {
      sizing.disconnect();
      disconnect();
      screen.dispose();
    };
  }, [base, run]);
  return (
    <div class="console" role="region" aria-label="Terminal">
      <div class="screen" ref={host} />
      {ending && (
        <div class="row" role="status">
          {ending}
          <Button onClick={() => setRun(run + 1)}>New shell</Button>
        </div>
      )}
    </div>
  );
}
