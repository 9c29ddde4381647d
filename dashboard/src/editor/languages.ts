import { StreamLanguage, type StreamParser } from "@codemirror/language";
import type { Extension } from "@codemirror/state";

const stream = (parser: StreamParser<unknown>) => StreamLanguage.define(parser);
const cLike = () => import("@codemirror/legacy-modes/mode/clike");
const script = async (typescript: boolean) =>
  (await import("@codemirror/lang-javascript")).javascript({ jsx: true, typescript });

const LANGUAGES: [RegExp, () => Promise<Extension>][] = [
  [/\.pyi?$/, async () => (await import("@codemirror/lang-python")).python()],
  [/\.[cm]?jsx?$/, () => script(false)],
  [/\.[cm]?tsx?$/, () => script(true)],
  [/\.(json|ipynb)$/, async () => (await import("@codemirror/lang-json")).json()],
  [/\.md$/, async () => (await import("@codemirror/lang-markdown")).markdown()],
  [
    /\.(sh|bash|bashrc|profile)$/,
    async () => stream((await import("@codemirror/legacy-modes/mode/shell")).shell),
  ],
  [/\.ya?ml$/, async () => stream((await import("@codemirror/legacy-modes/mode/yaml")).yaml)],
  [/\.toml$/, async () => stream((await import("@codemirror/legacy-modes/mode/toml")).toml)],
  [/\.go$/, async () => stream((await import("@codemirror/legacy-modes/mode/go")).go)],
  [/\.rs$/, async () => stream((await import("@codemirror/legacy-modes/mode/rust")).rust)],
  [/\.rb$/, async () => stream((await import("@codemirror/legacy-modes/mode/ruby")).ruby)],
  [/\.sql$/, async () => stream((await import("@codemirror/legacy-modes/mode/sql")).standardSQL)],
  [/\.s?css$/, async () => stream((await import("@codemirror/legacy-modes/mode/css")).css)],
  [/\.(html?|xml|svg)$/, async () => stream((await import("@codemirror/legacy-modes/mode/xml")).html)],
  [/\.(c|cc|cpp|h|hpp)$/, async () => stream((await cLike()).cpp)],
  [/\.java$/, async () => stream((await cLike()).java)],
  [/\.cs$/, async () => stream((await cLike()).csharp)],
  [/\.kts?$/, async () => stream((await cLike()).kotlin)],
  [/Dockerfile$/, async () => stream((await import("@codemirror/legacy-modes/mode/dockerfile")).dockerFile)],
];

/** A file still opens if its highlighting cannot be fetched. */
export const languageOf = async (path: string) =>
  (await LANGUAGES.find(([pattern]) => pattern.test(path))?.[1]().catch(() => [])) ?? [];
