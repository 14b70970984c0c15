// A line lists the addresses of its instructions, and a register the values that it reads or writes.
// Whatever shares one of them with the chosen line or register lights up.
(views => {
  const all = (selector, within = views) => [...within.querySelectorAll(selector)];
  const listed = (element, key) => (element.dataset[key] ?? "").split(" ").filter(Boolean);
  const lineOf = element => element.closest("[data-at]");
  const footer = views.querySelector("footer");

  function indexBy(key) {
    const index = new Map();
    for (const element of all(`[data-${key}]`)) {
      for (const name of listed(element, key)) {
        if (!index.has(name)) index.set(name, []);
        index.get(name).push(element);
      }
    }
    return names => [...new Set(names.flatMap(name => index.get(name) ?? []))];
  }
  const linesAt = indexBy("at"), writersOf = indexBy("writes"), readersOf = indexBy("reads");

  let marks = [], chosen = null;
  function mark(elements, name) {
    for (const element of elements) {
      element.classList.add(name);
      marks.push([element, name]);
    }
  }

  function light(target) {
    for (const [element, name] of marks) element.classList.remove(name);
    marks = [];
    if (!target) return;
    const line = lineOf(target), linked = linesAt(listed(line, "at"));
    mark([line, ...linked.filter(each => each.parentNode !== line.parentNode)], "lit");
  }

  function follow(register) {
    const values = [...listed(register, "reads"), ...listed(register, "writes")];
    footer.append(`${register.title}:`);
    for (const [found, role, verb] of [[writersOf(values), "writer", "Written"], [readersOf(values), "reader", "Read"]]) {
      mark([...found, ...found.map(lineOf)], role);
      footer.append(` ${verb} ${found.length ? "at" : "nowhere in this function"}`);
      for (const line of all(`div.${role}`)) {
        const button = Object.assign(document.createElement("button"), { textContent: line.firstChild.textContent, tabIndex: -1 });
        button.onclick = () => visit(line);
        footer.append(" ", button);
      }
      footer.append(".");
    }
    footer.append("\n");
  }

  function choose(target) {
    chosen = target;
    light(target);
    footer.replaceChildren();
    if (!target) return;
    const line = lineOf(target);
    mark([target], "chosen");
    if (target !== line) follow(target);
    footer.append(line.title || line.innerText.replace(/\s+/g, " "));
    for (const pane of all(".lines")) {
      const first = pane.querySelector(".lit");
      if (first && pane !== line.parentNode) pane.scrollTop = first.offsetTop - pane.clientHeight / 3;
    }
    line.scrollIntoView({ block: "nearest", inline: "start" });
  }

  // Goes to a writer or a reader, and leaves the others lit.
  function visit(line) {
    chosen.classList.remove("chosen");
    chosen = line.querySelector(".writer, .reader") ?? line;
    mark([chosen], "chosen");
    line.scrollIntoView({ block: "nearest", inline: "start" });
    line.parentNode.focus({ preventScroll: true });
  }

  function press(pane, key) {
    const lines = [...pane.children], isHere = chosen && pane.contains(chosen);
    const line = isHere ? lineOf(chosen) : pane.querySelector(".lit") ?? lines[0], at = lines.indexOf(line);
    const down = { ArrowDown: 1, ArrowUp: -1, PageDown: 20, PageUp: -20, End: Infinity, Home: -Infinity }[key];
    const right = { ArrowRight: 1, ArrowLeft: -1 }[key], onward = { n: 1, N: 1, p: -1, P: -1 }[key];
    const stops = [line, ...all("b", line)];
    if (down) {
      choose(isHere || !isFinite(down) ? lines[Math.max(0, Math.min(lines.length - 1, at + down))] : line);
    } else if (right && stops.length > 1 && stops[Math.max(stops.indexOf(chosen), 0) + right]) {
      choose(stops[Math.max(stops.indexOf(chosen), 0) + right]);
    } else if (onward && chosen) {
      const uses = all("div.writer, div.reader", pane), lit = uses.length ? uses : all(".lit", pane);
      const next = lit.at(isHere ? (lit.indexOf(line) + onward) % lit.length : 0);
      if (next) visit(next);
    } else if (key === "Escape") {
      choose(null);
    } else {
      return false;
    }
    return true;
  }

  views.addEventListener("mouseover", event => chosen || light(lineOf(event.target)));
  views.addEventListener("mouseleave", () => chosen || light(null));
  for (const pane of all(".lines")) {
    pane.addEventListener("click", event => {
      const target = event.target.closest("b, [data-at]");
      choose(target === chosen ? null : target);
    });
    pane.addEventListener("keydown", event => {
      if (!event.altKey && !event.ctrlKey && !event.metaKey && press(pane, event.key)) event.preventDefault();
    });
  }
})(document.currentScript.parentNode);
