// The map of peers by rounds. Only the cells in view are drawn, so its size costs nothing.

const FATES = { a: "accepted", r: "rejected", x: "absent", p: "posted" };
const [ROW, HEAD, NARROWEST, WIDEST] = [18, 22, 14, 60];

function fateMap() {
  let members = [],
    rounds = [],
    [label, column] = [0, 0],
    following = true,
    pointing = 0;
  const canvas = el("canvas", { role: "img", ariaLabel: "What became of each peer's update in each round" });
  const sheet = el("div", {}, canvas);
  const view = el("div", { className: "map", tabIndex: 0 }, sheet);
  const pointed = styled("p", "soft pointed", "Point at a cell for its reason, and click for its round.");
  const order = el("select", { ariaLabel: "Order of the peers", onchange: () => show() }, [
    el("option", { value: "" }, "In order of joining"),
    el("option", { value: "rejected" }, "Most rejected first"),
    el("option", { value: "absent" }, "Most absent first"),
  ]);
  const legend = Object.values(FATES).map(fate);
  const node = card("", styled("div", "row", el("h2", {}, "Peers by rounds"), legend, order), view, pointed);

  function draw() {
    const [width, height] = [view.clientWidth, view.clientHeight],
      scale = devicePixelRatio;
    if (!width) return;
    Object.assign(canvas, { width: width * scale, height: height * scale });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    const pen = canvas.getContext("2d");
    const inks = Object.fromEntries(
      [...Object.values(FATES), "card", "soft", "bad"].map((name) => [name, colour(name)]),
    );
    pen.scale(scale, scale);
    Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineWidth: 1.5 });
    const [top, left] = [Math.floor(view.scrollTop / ROW), Math.floor(view.scrollLeft / column)];
    const inRows = members.slice(top, top + height / ROW + 1),
      inColumns = rounds.slice(left, left + width / column + 1);
    const x = (place) => label + (left + place) * column - view.scrollLeft;
    const y = (place) => HEAD + (top + place) * ROW - view.scrollTop;
    inRows.forEach((member, row) =>
      inColumns.forEach((round, place) => drawCell(pen, inks, FATES[round.fates[member.number]], x(place), y(row))),
    );
    pen.fillStyle = inks.card;
    pen.fillRect(0, 0, label, height);
    pen.fillStyle = inks.soft;
    inRows.forEach((member, row) => pen.fillText(shortened(pen, store.nameOf(member.address)), 0, y(row) + ROW / 2));
    pen.fillStyle = inks.card;
    pen.fillRect(0, 0, width, HEAD);
    pen.textAlign = "center";
    inColumns.forEach((round, place) => {
      const isNumbered = column > 30 || round.chain_round % 5 === 0;
      pen.fillStyle = round.findings ? inks.bad : inks.soft;
      const text = round.findings ? "!" : isNumbered ? round.chain_round : "";
      if (x(place) >= label) pen.fillText(text, x(place) + column / 2, HEAD / 2);
    });
  }

  function drawCell(pen, inks, name, x, y) {
    if (!name) return;
    pen.beginPath();
    pen.roundRect(x + 1.5, y + 1.5, column - 3, ROW - 3, 3);
    pen.fillStyle = pen.strokeStyle = inks[name];
    name === "absent" ? pen.stroke() : pen.fill();
    if (name !== "rejected") return;
    pen.strokeStyle = inks.card;
    pen.stroke(new Path2D(`M${x + column / 2 - 3} ${y + ROW / 2 - 3} l6 6 m0 -6 l-6 6`));
  }

  function shortened(pen, text) {
    const letters = [...text];
    while (letters.length > 1 && pen.measureText(letters.join("")).width > label - 10) letters.splice(-2, 2, "…");
    return letters.join("");
  }

  function cellAt({ offsetX, offsetY }) {
    const member = offsetY > HEAD && members[Math.floor((offsetY - HEAD + view.scrollTop) / ROW)];
    return [member, offsetX > label && rounds[Math.floor((offsetX - label + view.scrollLeft) / column)]];
  }

  canvas.onmousemove = async (event) => {
    const [member, round] = cellAt(event),
      turn = ++pointing;
    if (!member || !round) return;
    const part = (await store.round(round.chain_round))?.parts.find((part) => part.address === member.address);
    const [name, reason] = [FATES[round.fates[member.number]] ?? "no update", part?.reason || round.why];
    const what = `, chain round ${round.chain_round}: ${name}${reason ? ` (${reason})` : ""}`;
    if (turn === pointing) pointed.replaceChildren(memberLink(member.address), what);
  };
  canvas.onclick = (event) => {
    const [member, round] = cellAt(event);
    if (round || member) location.hash = round ? `#/round/${round.chain_round}` : `#/member/${member.address}`;
  };
  view.onscroll = () => {
    following = view.scrollLeft + view.clientWidth >= view.scrollWidth - column;
    draw();
  };

  function show() {
    [members, rounds] = [store.members.slice(), store.rounds];
    if (order.value) members.sort((one, other) => store.tally(other)[order.value] - store.tally(one)[order.value]);
    node.hidden = !rounds.length;
    legend[3].hidden = !rounds.some((round) => round.fates.includes("p"));
    label = view.clientWidth < 500 || members.every((member) => !member.name) ? 70 : 150;
    column = Math.max(NARROWEST, Math.min(WIDEST, Math.floor((view.clientWidth - label) / rounds.length)));
    Object.assign(sheet.style, {
      width: `${label + column * rounds.length}px`,
      height: `${HEAD + ROW * members.length}px`,
    });
    Object.assign(canvas.style, { width: 0, height: 0 }); // or its old size would hold the sheet open
    if (following) view.scrollLeft = view.scrollWidth;
    draw();
  }

  const fit = new ResizeObserver(() => (node.isConnected ? requestAnimationFrame(show) : fit.disconnect()));
  fit.observe(node);
  return { node, show };
}
