// Build elements. A string only ever becomes a text node, so recorded text cannot become markup.

/** `h("a", {class: "x", href, onclick}, ...children)`. Null, undefined and false are skipped, in both places. */
export function h(tag, ...rest) {
  return filled(document.createElement(tag), rest);
}

/** The same, for SVG. */
export function svg(tag, ...rest) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), rest);
}

/** Replace an element's children. */
export function fill(element, ...children) {
  element.replaceChildren();
  return filled(element, [{}, ...children]);
}

function filled(element, rest) {
  const properties = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The content security policy refuses a style attribute.
    else if (name === "style") for (const [key, each] of Object.entries(value)) element.style.setProperty(key, each);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of rest.flat(Infinity)) if (isPresent(child)) element.append(child);
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;
