// The page of one round, and that of one member.

function roundPage(number) {
  const [head, findings, parts] = [
    card(),
    findingsOf((finding) => finding.chain_round === number),
    partsTable("Peers", column.member),
  ];
  const shares = table("Shares of the sum", [column.member, column.hash("CID", (share) => share.cid)], {
    hideEmpty: true,
  });
  const transactions = table("Transactions", [
    numbers("Block", (transaction) => transaction.block, whole),
    { title: "Holds", value: (transaction) => transaction.what, kind: "wide" },
    column.hash("Hash", (transaction) => transaction.hash),
  ]);

  async function show() {
    const place = store.rounds.findIndex((round) => round.chain_round === number),
      round = store.rounds[place];
    const view = round && (await store.round(number));
    const step = (to, label) =>
      round && store.rounds[to] && el("a", { href: `#/round/${store.rounds[to].chain_round}` }, label);
    redraw(head, [round, Boolean(view), place + 1 < store.rounds.length], () => [
      styled(
        "div",
        "row",
        el("h1", {}, `Chain round ${number}`),
        step(place - 1, "Previous"),
        step(place + 1, "Next"),
        el("a", { href: "#/" }, "Overview"),
      ),
      round ? roundFacts(round, view?.papers) : soft("This round has not closed."),
      round && !view && soft("This report is too large to hold every round's details. The dashboard has them."),
    ]);
    findings.show();
    parts.show(view?.parts ?? []);
    shares.show(Object.entries(view?.papers.shares ?? {}).map(([address, cid]) => ({ address, cid })));
    transactions.show(view?.papers.transactions ?? []);
    parts.node.hidden = transactions.node.hidden = !view;
  }

  return { nodes: [head, findings.faults, parts.node, findings.withstood, shares.node, transactions.node], show };
}

function roundFacts(round, papers) {
  return facts([
    [
      "State",
      stateOf(round) + (round.round && round.closed === "finalised" ? `, as training round ${round.round}` : ""),
    ],
    ["Audit", checkOf(round)],
    ["Closed", moment(round.closed_at)],
    [
      "Metrics",
      Object.entries(round.metrics)
        .map(([name, value]) => `${name} ${figure(value)}`)
        .join(", "),
    ],
    ["Paid", `${money(round.paid_wei)} ${symbol()}`],
    ["Cost", [round.gas != null && `${whole(round.gas)} gas`, size(round.bytes)].filter(Boolean).join(", ")],
    ["Committee", papers && memberLinks(papers.seats)],
    ["Signed by", papers && memberLinks(papers.signers)],
    ["Model hash", hash(round.model_hash)],
    ["Checkpoint", hash(papers?.checkpoint)],
    ["Transaction", hash(round.transaction)],
  ]);
}

function memberPage(address) {
  const [head, parts] = [card(), partsTable("Rounds", column.round)];
  const findings = findingsOf((finding) => finding.party === address || finding.signers.includes(address));
  const lines = [
    ["reference", "accepted"],
    ["progress", "rejected"],
  ].map(([label, colour]) => ({ label, colour, value: (part) => part.scores[label] }));
  const charts = [
    chart("Scores", lines),
    chart(
      `Earned so far, ${symbol()}`,
      single("earned", (part) => store.units(part.so_far_wei)),
      { fromZero: true },
    ),
  ];

  async function show() {
    const member = store.byAddress.get(address);
    const amounts = {
      Earned: "earned_wei",
      Stake: "stake_wei",
      Slashed: "slashed_wei",
      Withdrawn: "withdrawn_wei",
      Unclaimed: "unclaimed_wei",
    };
    redraw(head, member ?? null, () => [
      styled("div", "row", styled("h1", "name", store.nameOf(address)), el("a", { href: "#/" }, "Overview")),
      member
        ? facts([
            ["Address", hash(address)],
            ["Role", member.role + (member.active ? "" : ", gone")],
            ...Object.entries(amounts).map(([name, key]) => [name, `${money(member[key])} ${symbol()}`]),
          ])
        : soft("This address is not a member."),
    ]);
    const rows = await store.partsOf(address);
    rows.reduce((sum, part) => (part.so_far_wei = sum + part.earned_wei), 0);
    charts.forEach((each) => each.show(rows));
    findings.show();
    parts.show(rows.toReversed());
  }

  return {
    nodes: [
      head,
      findings.faults,
      styled(
        "div",
        "grid",
        charts.map((each) => each.node),
      ),
      parts.node,
      findings.withstood,
    ],
    show,
  };
}
