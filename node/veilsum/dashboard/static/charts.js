// Line charts, by uPlot. Drag to zoom, and double-click to see all again.

const CHART_HEIGHT = 180;
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));

// A line has a label, a colour's name and value(row). A row has a chain_round.
function chart(title, lines, { format = figure, fromZero = false } = {}) {
  const box = el("div", { role: "img", ariaLabel: `Chart: ${title}` });
  const node = card(title, box);
  const axis = {
    stroke: () => colour("soft"),
    grid: { stroke: () => colour("line"), width: 1 },
    ticks: { show: false },
  };
  let plot = null,
    zoomed = false;
  const options = {
    width: 300,
    height: CHART_HEIGHT,
    scales: { x: { time: false }, y: fromZero ? { range: (_, least, most) => [0, most * 1.1 || 1] } : {} },
    axes: [
      { ...axis, incrs: WHOLE_STEPS, size: 28 },
      { ...axis, size: 62, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      { label: "Chain round" },
      ...lines.map((line) => ({
        label: line.label,
        stroke: () => colour(line.colour),
        width: 2,
        spanGaps: true,
        points: { fill: () => colour(line.colour), size: 5 },
        value: (_, value) => format(value),
      })),
    ],
    hooks: { setSelect: [() => (zoomed = true)] },
  };
  box.ondblclick = () => (zoomed = false);
  const fit = new ResizeObserver(() => {
    if (!box.isConnected) return (fit.disconnect(), plot.destroy());
    if (box.clientWidth) plot.setSize({ width: box.clientWidth, height: CHART_HEIGHT });
  });

  function show(rows) {
    const data = [
      rows.map((row) => row.chain_round),
      ...lines.map((line) => rows.map((row) => line.value(row) ?? null)),
    ];
    node.hidden = !data.slice(1).some((values) => values.some((value) => value !== null));
    if (node.hidden) return;
    if (plot) return plot.setData(data, !zoomed);
    plot = new uPlot(options, data, box);
    fit.observe(box);
  }

  return { node, show };
}

const single = (label, value) => [{ label, colour: "accepted", value }];
