// Polls the page, and patches only the nodes of <main> that differ, which preserves scroll positions and the selection.

const REFRESH_MS = 1000;

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

function isSameKind(node, target) {
  return node.nodeName === target.nodeName && node.id === target.id;
}

function updateNode(node, target) {
  if (node.isEqualNode(target)) return;
  if (node.nodeType === Node.TEXT_NODE) {
    if (!isSelected(node)) node.data = target.data;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!target.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of target.attributes) node.setAttribute(name, value);
  updateChildren(node, target);
}

// Children keep their order, so one pass pairs them. A node is never moved: that would reset its scrolling.
function updateChildren(parent, target) {
  const remaining = [...parent.childNodes];
  const targetIds = new Set([...target.children].map((child) => child.id));
  const discard = (node) => isSelected(node) || node.remove();
  for (const child of [...target.childNodes]) {
    while (remaining[0]?.id && !targetIds.has(remaining[0].id)) discard(remaining.shift());
    const candidates = child.id ? remaining : remaining.slice(0, 1);
    const index = candidates.findIndex((node) => isSameKind(node, child));
    if (index < 0) {
      parent.insertBefore(child, remaining[0] ?? null);
    } else {
      remaining.splice(0, index).forEach(discard);
      updateNode(remaining.shift(), child);
    }
  }
  remaining.forEach(discard);
}

async function refreshPage() {
  const html = await fetch(location.href)
    .then((response) => (response.ok ? response.text() : null))
    .catch(() => null);
  document.querySelector("#stale").hidden = html !== null;
  if (html !== null) {
    const page = new DOMParser().parseFromString(html, "text/html");
    updateNode(document.querySelector("main"), page.querySelector("main"));
  }
  setTimeout(refreshPage, REFRESH_MS);
}

setTimeout(refreshPage, REFRESH_MS);
