// Builds elements. Strings only ever become text nodes, so observed text cannot become markup.

const INVISIBLE = /(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu;

/** Spells out control and bidirectional characters, which would hide or reorder text. @param {string} text */
function printable(text) {
  return text
    .replaceAll("\r\n", "\n")
    .replace(INVISIBLE, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);
}

/** @param {Element} element @param {Child[]} children */
function fill(element, children) {
  element.replaceChildren();
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? printable(child) : child);
  }
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} classes @param {Child[]} children
 */
function el(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  fill(element, children);
  return element;
}

/** @param {string} classes @param {() => void} action @param {Child[]} children */
function button(classes, action, ...children) {
  const element = el("button", classes, ...children);
  element.addEventListener("click", action);
  return element;
}

/** A section that is built when it is first opened. @param {string} title @param {() => Child[]} build */
function folded(title, build) {
  const body = el("div", "");
  const element = el("details", "", el("summary", "", title), body);
  element.addEventListener("toggle", () => fill(body, build()), { once: true });
  return element;
}

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {number} share */
function percent(share) {
  return `${100 * share}%`;
}

/** A large figure with its name. @param {string} name @param {string} value @param {Child} [remark] */
function stat(name, value, remark) {
  return el(
    "div",
    "",
    el("dt", "", name),
    el("dd", "", el("b", "", value || "–"), remark && el("small", "", remark)),
  );
}

/** @param {Pick<Finding, "kind" | "title">} finding */
function badge(finding) {
  return el("span", `badge ${finding.kind.startsWith("fail") ? "error" : "warning"}`, finding.title);
}
