/**
 * xterm.js makes style sheets with no nonce, and sets style attributes, which the content security policy
 * refuses. Its `documentOverride` reaches only some of those places, so the document itself is adapted.
 */
import { styleNonce } from "../lib/theme";

const createElement = document.createElement.bind(document);

document.createElement = (tag: string, options?: ElementCreationOptions) => {
  const element = createElement(tag, options);
  if (tag === "style") element.nonce = styleNonce;
  return element;
};

HTMLSpanElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};
