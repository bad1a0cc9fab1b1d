// A table that sorts, filters and turns pages, and so stays quick with any number of rows.

const PAGE_ROWS = 15;

// A column has a title, value(row) to sort and filter by, and perhaps cell(row) and a kind.
function table(title, columns, { hideEmpty = false } = {}) {
  let rows = [],
    page = 0,
    sorted = null,
    direction = 1;
  const filter = el("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter ${title}` });
  const [body, range] = [el("tbody"), styled("span", "soft")];
  const turn = (label, step) => el("button", { onclick: () => ((page += step), draw()) }, label);
  const [back, on] = [turn("Previous", -1), turn("Next", 1)];
  const heads = columns.map((column) => {
    const onclick = () => {
      direction = sorted === column ? -direction : column.kind === "number" ? -1 : 1;
      [sorted, page] = [column, 0];
      draw();
    };
    return el("th", { className: column.kind ?? "", scope: "col" }, el("button", { onclick }, column.title));
  });
  const footer = styled("div", "row", back, on, range);
  const grid = styled("div", "scroll", el("table", {}, el("thead", {}, el("tr", {}, heads)), body));
  const node = card("", styled("div", "row", el("h2", {}, title), filter), grid, footer);
  node.ariaLabel = title;
  filter.oninput = () => ((page = 0), draw());

  function compare(one, other) {
    const [a, b] = [sorted.value(one), sorted.value(other)];
    if (a == null || b == null) return (a == null) - (b == null);
    return direction * (typeof a === "string" ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  }

  function draw() {
    const wanted = filter.value.trim().toLowerCase();
    const has = (row) => (column) =>
      String(column.value(row) ?? "")
        .toLowerCase()
        .includes(wanted);
    const shown = wanted ? rows.filter((row) => columns.some(has(row))) : rows.slice();
    if (sorted) shown.sort(compare);
    page = Math.max(Math.min(page, Math.ceil(shown.length / PAGE_ROWS) - 1), 0);
    const visible = shown.slice(page * PAGE_ROWS, (page + 1) * PAGE_ROWS);
    const used = columns.filter((column) => !column.optional || rows.some((row) => (column.value(row) ?? "") !== ""));
    const cell = (row) => (column) => styled("td", column.kind ?? "", (column.cell ?? column.value)(row));
    redraw(body, [visible, used.length], () => visible.map((row) => el("tr", {}, used.map(cell(row)))));
    heads.forEach((head, place) => {
      head.hidden = !used.includes(columns[place]);
      head.ariaSort = columns[place] === sorted ? (direction > 0 ? "ascending" : "descending") : null;
    });
    const first = page * PAGE_ROWS;
    range.textContent = `${whole(first + Math.min(visible.length, 1))} to ${whole(first + visible.length)} of ${whole(shown.length)}`;
    [back.disabled, on.disabled] = [page === 0, first + PAGE_ROWS >= shown.length];
    filter.hidden = footer.hidden = rows.length <= PAGE_ROWS;
    node.hidden = hideEmpty && !rows.length;
  }

  return { node, show: (all) => ((rows = all), draw()) };
}

function numbers(title, value, format = figure) {
  return { title, value, cell: (row) => format(value(row)), kind: "number", optional: true };
}
