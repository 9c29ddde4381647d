import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, HighlightStyle, indentOnInput, syntaxHighlighting } from "@codemirror/language";
import { highlightSelectionMatches, search, searchKeymap } from "@codemirror/search";
import { EditorState, type Extension } from "@codemirror/state";
import {
  EditorView,
  highlightActiveLineGutter,
  highlightSpecialChars,
  keymap,
  lineNumbers,
} from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { useLayoutEffect, useRef } from "preact/hooks";
import { styleNonce } from "../lib/theme";

const COLOURS = HighlightStyle.define([
  { tag: [tags.keyword, tags.tagName], color: "var(--violet)" },
  { tag: [tags.string, tags.regexp], color: "var(--good)" },
  { tag: [tags.number, tags.bool, tags.null, tags.atom], color: "var(--warn)" },
  { tag: [tags.comment, tags.meta], color: "var(--muted)", fontStyle: "italic" },
  {
    tag: [tags.function(tags.variableName), tags.function(tags.propertyName), tags.attributeName, tags.link],
    color: "var(--info)",
  },
  { tag: [tags.typeName, tags.className], color: "var(--accent)" },
  { tag: [tags.heading, tags.strong], fontWeight: "bold" },
]);

const LOOK = EditorView.theme({
  "&": { height: "100%", fontSize: "13px" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6" },
  ".cm-content": { caretColor: "var(--text)" },
  ".cm-gutters": { border: "none", paddingLeft: "8px", background: "var(--surface)", color: "var(--muted)" },
  ".cm-activeLineGutter": { background: "none", color: "var(--text)" },
  ".cm-panels": { background: "var(--sunken)", color: "inherit", borderColor: "var(--line)" },
  ".cm-button, .cm-textfield": {
    background: "var(--surface)",
    border: "1px solid var(--line-strong)",
    borderRadius: "var(--radius)",
    fontSize: "12px",
  },
  ".cm-collapsedLines": {
    background: "var(--sunken)",
    color: "var(--muted)",
    "&:before, &:after": { display: "none" },
  },
  ".cm-selectionMatch": { background: "var(--accent-soft)" },
  ".cm-searchMatch": { background: "color-mix(in srgb, var(--warn) 30%, transparent)" },
});

export const reading = (label: string): Extension => [
  EditorView.cspNonce.of(styleNonce),
  EditorView.contentAttributes.of({ "aria-label": label }),
  LOOK,
  highlightSpecialChars(),
  highlightSelectionMatches(),
  syntaxHighlighting(COLOURS),
  search({ top: true }),
  keymap.of([...searchKeymap, ...defaultKeymap]),
];

export const numbered = [lineNumbers(), highlightActiveLineGutter(), bracketMatching()];
export const readOnly = EditorState.readOnly.of(true);
// Tab is left to move the focus. Ctrl+] indents.
export const editing = [history(), indentOnInput(), keymap.of(historyKeymap)];

/** Shows `state` from when it is mounted: another text needs another key. `place` is a line to go to. */
export function Code({ state, place }: { state: EditorState; place?: { line: number } }) {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | null>(null);
  useLayoutEffect(() => {
    const made = (view.current = new EditorView({
      state,
      parent: host.current!,
      scrollTo: EditorView.scrollIntoView(state.selection.main, { y: "center" }),
    }));
    return () => made.destroy();
  }, []);
  useLayoutEffect(() => {
    if (!place || !view.current) return;
    const { doc } = view.current.state;
    const { from, to } = doc.line(Math.min(place.line, doc.lines));
    view.current.dispatch({
      selection: { anchor: to, head: from },
      effects: EditorView.scrollIntoView(from, { y: "center" }),
    });
    view.current.focus();
  }, [place]);
  return <div class="code" ref={host} />;
}
