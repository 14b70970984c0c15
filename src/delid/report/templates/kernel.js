// Each line lists the addresses of its instructions. Lines that share an address light up together.
(views => {
  const addressesOf = line => line.dataset.at.split(" ").filter(Boolean);
  const linesAt = new Map();
  for (const line of views.querySelectorAll("[data-at]")) {
    for (const address of addressesOf(line)) {
      if (!linesAt.has(address)) linesAt.set(address, []);
      linesAt.get(address).push(line);
    }
  }

  let lit = [], pinned = null;
  function light(line) {
    for (const each of lit) each.classList.remove("lit");
    const linked = line ? addressesOf(line).flatMap(address => linesAt.get(address)) : [];
    lit = linked.filter(each => each === line || each.parentNode !== line.parentNode);
    for (const each of lit) each.classList.add("lit");
  }

  function reveal(line) {
    for (const pane of views.querySelectorAll(".lines")) {
      const first = pane.querySelector(".lit");
      if (first && pane !== line.parentNode) pane.scrollTop = first.offsetTop - pane.clientHeight / 3;
    }
  }

  views.addEventListener("mouseover", event => pinned || light(event.target.closest("[data-at]")));
  views.addEventListener("mouseleave", () => pinned || light(null));
  views.addEventListener("click", event => {
    const line = event.target.closest("[data-at]");
    pinned = line && line !== pinned && addressesOf(line).length ? line : null;
    light(line);
    if (pinned) reveal(pinned);
  });
})(document.currentScript.parentNode);
