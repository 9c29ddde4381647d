import { EditorState, type Extension, type Text } from "@codemirror/state";
import { EditorView } from "@codemirror/view";
import { get, query, request } from "../api/client";
import { Store } from "../lib/store";
import { editing, numbered, reading, readOnly } from "./Code";
import { languageOf } from "./languages";

export interface FileText {
  size: number;
  text: string | null;
  version: string | null;
  problem: "binary" | "too_large" | null;
}

/** An open file. `file` and `saved` are what the sandbox had when it was last read or written. */
export interface Buffer {
  path: string;
  file: FileText;
  saved: Text;
  state: EditorState;
  serial: number;
  isOutdated?: boolean;
}

const BOM = "\ufeff";

export const isUnsaved = (buffer: Buffer) => !buffer.state.doc.eq(buffer.saved);

/** With the line ends and the BOM that the file came with. */
export const textOf = ({ file, state }: Buffer) => (file.text?.startsWith(BOM) ? BOM : "") + state.sliceDoc();

/** In a file of mixed line ends, each CR stays as a character, so lines that are not edited do not change. */
function lineEnds(text: string): Extension {
  const end = text.includes("\r\n") && !/(?<!\r)\n/.test(text) ? "\r\n" : "\n";
  return [
    EditorState.lineSeparator.of(end),
    EditorView.clipboardInputFilter.of((pasted) => pasted.replace(/\r?\n/g, end)),
  ];
}

/** The open files. They outlive an access, so that no edit is lost when that ends. */
export class Buffers extends Store<Buffer[]> {
  /** The path of the access in force. */
  base = "";
  private serial = 0;

  constructor(private isWritable: boolean) {
    super([]);
  }

  find = (path: string) => this.value.find((buffer) => buffer.path === path);

  read = (path: string) => get<FileText>(`${this.base}/file${query({ path })}`);

  close(path: string) {
    this.set(this.value.filter((buffer) => buffer.path !== path));
  }

  /** Opens a file, or brings an open one up to date. Edits are never replaced. */
  async open(path: string) {
    const before = this.find(path)?.file;
    const [file, language] = await Promise.all([this.read(path), languageOf(path)]);
    const old = this.find(path);
    if (old && (old.file !== before || old.file.version === file.version)) return;
    if (old && isUnsaved(old)) this.change(path, { isOutdated: true });
    else this.load(path, file, language);
  }

  load(path: string, file: FileText, language: Extension) {
    const doc = file.text?.replace(/^\ufeff/, "") ?? "";
    const follow = EditorView.updateListener.of(({ state, transactions }) => {
      if (transactions.length) this.change(path, { state });
    });
    const state = EditorState.create({
      doc,
      extensions: [
        reading(path),
        numbered,
        lineEnds(doc),
        language,
        this.isWritable ? editing : readOnly,
        follow,
      ],
    });
    const buffer = { path, file, state, saved: state.doc, serial: ++this.serial, isOutdated: false };
    if (this.find(path)) this.change(path, buffer);
    else this.set([...this.value, buffer]);
  }

  /** Only if the file still has that version; with none, only if there is no such file. */
  async write(path: string, text: string, version: string | null): Promise<{ version: string }> {
    return (
      await request("PUT", `${this.base}/file${query({ path, version: version ?? "" })}`, {
        body: text,
        headers: { "content-type": "application/octet-stream" },
      })
    ).json();
  }

  async save(buffer: Buffer, over: string | null) {
    const { version } = await this.write(buffer.path, textOf(buffer), over);
    this.change(buffer.path, {
      file: { ...buffer.file, version },
      saved: buffer.state.doc,
      isOutdated: false,
    });
  }

  private change(path: string, changes: Partial<Buffer>) {
    this.set(this.value.map((buffer) => (buffer.path === path ? { ...buffer, ...changes } : buffer)));
  }
}
