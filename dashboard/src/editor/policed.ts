import { styleNonce } from "../lib/theme";

function createElement(tag: string) {
  const element = document.createElement(tag);
  if (tag === "style") element.nonce = styleNonce;
  if (tag === "span")
    element.setAttribute = (name, value) => {
      if (name === "style") element.style.cssText = value;
      else Element.prototype.setAttribute.call(element, name, value);
    };
  return element;
}

/** The document, for xterm.js, whose style sheets and style attributes the content security policy would refuse. */
export const policedDocument = new Proxy(document, {
  get(target, name) {
    const value = name === "createElement" ? createElement : Reflect.get(target, name);
    return typeof value === "function" ? value.bind(target) : value;
  },
});
