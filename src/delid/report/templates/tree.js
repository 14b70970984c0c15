// Searching or sorting lists the operators by themselves, without their modules.
(tree => {
  const search = tree.querySelector("input"), status = tree.querySelector("output");
  const nested = tree.querySelector(".nested"), flat = tree.querySelector(".flat");
  const buttons = [...tree.querySelectorAll(".head button")];
  const leaves = [...nested.querySelectorAll("[data-name]")].map(row => ({
    row,
    cells: [...row.firstElementChild.children],
    text: `${row.dataset.name} ${row.textContent}`.toLowerCase(),
  }));
  let column = null, direction = 0;

  function key(leaf) {
    const cell = leaf.cells[column];
    if (!column) return leaf.row.dataset.name;
    // An error that is not a number is the largest.
    return "amount" in cell.dataset ? Number(cell.dataset.amount.replace(/inf|nan/, "Infinity")) : cell.textContent;
  }

  function compare(first, second) {
    const a = key(first), b = key(second);
    return direction * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : (a > b) - (a < b));
  }

  function show() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean), isFlat = words.length || direction;
    const found = isFlat ? leaves.filter(leaf => words.every(word => leaf.text.includes(word))) : [];
    if (direction) found.sort(compare);
    flat.replaceChildren(...found.map(({ row }) => {
      const copy = row.cloneNode(true);
      copy.querySelector(".name").textContent = row.dataset.name;
      copy.style.setProperty("--depth", 0);
      return copy;
    }));
    nested.hidden = isFlat;
    status.value = isFlat ? `${found.length} of ${leaves.length} operators` : "";
    buttons.forEach((button, at) => button.dataset.order = at === column ? direction : 0);
  }

  buttons.forEach((button, at) => button.addEventListener("click", () => {
    const first = button.classList.contains("number") ? -1 : 1;
    direction = at !== column || !direction ? first : direction === first ? -first : 0;
    column = at;
    show();
  }));
  search.addEventListener("input", show);
})(document.currentScript.parentNode);
