// Describing elements, and bringing the page in line with a description. Strings only ever become text nodes.
// Elements are kept from one refresh to the next, and with them the focus, the selection and what was typed.

const SVG = "http://www.w3.org/2000/svg";

const descriptions = new WeakMap();

const isShown = (child) => child !== null && child !== undefined && child !== false && child !== "";
const flatten = (children) => children.flat(Infinity).filter(isShown);

// `name` is a tag with classes, such as "p.muted". Attributes are optional; `key` tells siblings apart.
export function h(name, ...rest) {
    const [tag, ...classes] = name.split(".");
    const hasAttributes = rest[0]?.constructor === Object && !(rest[0].children instanceof Array);
    const { key, ...attributes } = hasAttributes ? rest.shift() : {};
    if (classes.length) attributes.class = classes.join(" ");
    return { tag, key, attributes, children: flatten(rest) };
}

function update(node, description) {
    const before = descriptions.get(node);
    if (before === description) return;
    for (const name of Object.keys({ ...before?.attributes, ...description.attributes })) {
        const value = description.attributes[name];
        if (value === before?.attributes[name]) continue;
        if (name.startsWith("on")) node[name] = value;
        else if (!isShown(value) && value !== "") node.removeAttribute(name);
        else node.setAttribute(name, value);
    }
    descriptions.set(node, description);
    patch(node, description.children);
}

function create(parent, { tag }) {
    if (!tag) return document.createTextNode("");
    return tag === "svg" || parent.namespaceURI === SVG ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

export function patch(parent, ...content) {
    const identity = (description) => `${description?.tag} ${description?.key}`;
    const spare = Map.groupBy(parent.childNodes, (node) => identity(descriptions.get(node)));
    const children = flatten(content);
    const nodes = children.map((child) => spare.get(identity(child))?.shift() ?? create(parent, child));
    for (const node of [...spare.values()].flat()) node.remove();
    let next = parent.firstChild;
    for (const [index, node] of nodes.entries()) {
        if (node === next) next = node.nextSibling;
        else parent.insertBefore(node, next);
        if (children[index].tag) update(node, children[index]);
        else if (node.data !== String(children[index])) node.data = children[index];
    }
}

export const byId = (id) => document.getElementById(id);
