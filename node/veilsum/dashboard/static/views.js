// The three pages. Each gives its elements, and show(), which brings them up to date.

const DEPTHS = { rebuilt: "rebuilt", public: "signatures and blobs", expired: "blobs expired", skipped: "signatures" };
const SCORES = { reference: "Reference", progress: "Progress", crowd: "Crowd", length: "Length" };
const MOST_NAMED = 12;
const MOST_METRICS = 6;

const money = (wei) => exact(store.units(wei));
const symbol = () => store.overview.report.currency.symbol;
const roundLink = (number) => (number == null ? "" : el("a", { href: `#/round/${number}` }, String(number)));
const checkOf = (round) => (round.findings ? count(round.findings, "finding") : DEPTHS[round.depth]);

function memberLink(address) {
  if (!store.byAddress.has(address)) return hash(address);
  return el("a", { href: `#/member/${address}`, className: "name", title: address }, store.nameOf(address));
}

function memberLinks(addresses) {
  const more = addresses.length > MOST_NAMED && ` and ${whole(addresses.length - MOST_NAMED)} more`;
  return addresses.length > 0 && el("span", {}, listed(addresses.slice(0, MOST_NAMED).map(memberLink)), more);
}

function stateOf(round) {
  if (round.closed !== "finalised") return `${round.closed}: ${round.why}`;
  return round.round === 0 ? "preparation" : round.vetoed ? "vetoed" : "finalised";
}

const column = {
  round: { title: "Chain round", value: (row) => row.chain_round, cell: (row) => roundLink(row.chain_round) },
  member: {
    title: "Member",
    value: (row) => `${store.nameOf(row.address)} ${row.address}`,
    cell: (row) => memberLink(row.address),
    kind: "who",
  },
  hash: (title, value) => ({ title, value, cell: (row) => hash(value(row)), kind: "wide", optional: true }),
  money: (title, key) => numbers(`${title}, ${symbol()}`, (row) => row[key] || null, (wei) => (wei ? money(wei) : "")),
};

function findingsTable(title) {
  const named = (finding) => [finding.party, ...finding.signers].filter(Boolean);
  const evidence = (finding) => [...Object.entries(finding.evidence), ["transaction", finding.transaction]];
  const columns = [
    column.round,
    { title: "What", value: (finding) => finding.what, kind: "wide" },
    { title: "Blame", value: (finding) => finding.blame },
    { title: "Concerns", value: (f) => named(f).join(" "), cell: (f) => memberLinks(named(f)), kind: "who", optional: true },
    {
      title: "Evidence",
      value: (finding) => evidence(finding).join(" "),
      cell: (finding) => facts(evidence(finding).map(([name, value]) => [name, hash(value)]), "evidence"),
      kind: "wide",
    },
  ];
  return table(title, columns, { hideEmpty: true });
}

// Both lists of findings, of those that `concerns` picks.
function findingsOf(concerns) {
  const [faults, withstood] = [findingsTable("Findings"), findingsTable("Withstood")];
  const show = () => {
    faults.show(store.overview.report.findings.filter(concerns));
    withstood.show(store.overview.report.outvoted.filter(concerns));
  };
  return { faults: faults.node, withstood: withstood.node, show };
}

function partsTable(title, first) {
  const scores = Object.entries(SCORES).map(([key, name]) => numbers(name, (part) => part.scores[key]));
  const papers = (part) => [["CID", hash(part.cid)], ["Transaction", hash(part.transaction)]];
  return table(title, [
    first,
    { title: "Update", value: (part) => part.fate, cell: (part) => [fate(part.fate), part.seated && styled("span", "soft", ", seated")], kind: "whole" },
    { title: "Reason", value: (part) => part.reason, kind: "wide", optional: true },
    ...scores,
    numbers("Worth", (part) => part.worth),
    column.money("Earned", "earned_wei"),
    column.money("Slashed", "slashed_wei"),
    {
      title: "CID and transaction",
      value: (part) => `${part.cid ?? ""} ${part.transaction ?? ""}`,
      cell: (part) => part.transaction && el("details", {}, el("summary", {}, "Show"), facts(papers(part), "evidence")),
    },
  ]);
}

function verdict(box, report) {
  const pending = !store.caughtUp && report.ok;
  const rebuilt = report.with_key ? `${count(report.rounds, "round")} rebuilt bit for bit` : "Without a key, no model was rebuilt";
  const asides = [
    report.void_rounds && `${report.void_rounds} void`,
    report.expired_rounds && `${report.expired_rounds} too old to have blobs`,
    report.outvoted.length && `${count(report.outvoted.length, "fault")} withstood`,
  ];
  const passed = `Audit passed${report.with_key ? "" : " without a key"}${report.ending ? "" : " so far"}`;
  const title = pending ? "Auditing…" : report.ok ? passed : `Audit failed: ${count(report.findings.length, "finding")}`;
  box.parentNode.className = `card verdict ${!report.ok ? "failed" : pending || !report.with_key ? "partial" : ""}`;
  redraw(box, [title, rebuilt, asides], () => [el("h1", {}, title), el("p", {}, `${[rebuilt, ...asides.filter(Boolean)].join(", ")}.`)]);
}

function scopeOf(report) {
  const lists = { Checked: report.checked, "Not checked": report.unchecked, "Attested by the seats": report.attested, Assumed: report.assumptions };
  const part = ([title, lines]) => lines.length > 0 && [el("h3", {}, title), el("ul", {}, lines.map((line) => el("li", {}, line)))];
  const settings = Object.entries(report.charter ?? report.terms ?? {}).map(([key, value]) => `${key} = ${value}`);
  const hashes = { Federation: report.federation, History: report.history_hash, Model: report.model_hash, Charter: report.charter_hash };
  return [
    ...Object.entries(lists).map(part),
    soft("Metrics and gas are no part of the record, and are not audited."),
    report.tie && [el("h3", {}, "The record's tie to the chain"), el("p", {}, report.tie)],
    el("h3", {}, report.charter ? "Hashes and the charter" : "Hashes and the contract's terms"),
    facts([...Object.entries(hashes), ["Settings", settings.join("; ")]].map(([name, value]) => [name, hash(value)])),
  ];
}

function nowOf(now) {
  const steps = Object.entries(now.posted), current = steps.findIndex(([name]) => name === now.step);
  const step = ([name, posted], place) => {
    const marks = { className: place < current ? "done" : "", ariaCurrent: place === current ? "step" : null };
    return el("li", marks, el("b", {}, name), el("small", {}, posted));
  };
  const title = steps.length ? `Chain round ${now.chain_round}, with ${whole(now.rounds_left)} still to finalise` : now.step;
  const rows = [["Waiting for", memberLinks(now.waiting.members)], ["Deadline", moment(now.deadline)], ["Committee", memberLinks(now.seats)]];
  return [el("h2", {}, title), steps.length > 0 && styled("ol", "steps", steps.map(step)), el("p", {}, now.waiting.why), facts(rows)];
}

function tilesOf(metric) {
  const { rounds, members, overview } = store, latest = rounds.findLast((round) => round.metrics[metric] != null);
  const gas = total(rounds.map((round) => round.gas));
  return [
    ["Federation", overview.report.ending?.replace("_", " ") ?? (store.isReport ? "not ended" : "running")],
    latest && [metric[0].toUpperCase() + metric.slice(1), figure(latest.metrics[metric])],
    ["Members", whole(members.filter((member) => member.active).length)],
    [`Paid, ${symbol()}`, figure(store.units(total(rounds.map((round) => round.paid_wei))))],
    gas && ["Gas", compact(gas)],
    ["Blobs", size(total(rounds.map((round) => round.bytes)))],
  ].filter(Boolean);
}

function provenanceOf({ round, chain_round, model_hash, transaction, contributors }) {
  const columns = [column.member, numbers("Updates", (c) => c.updates), numbers("Unchecked", (c) => c.unchecked_updates || null)];
  const who = table("Who contributed to it", [...columns, column.money("Earned", "earned_wei")]);
  who.show(contributors);
  const rows = [["Chain round", roundLink(chain_round)], ["Model hash", hash(model_hash)], ["Transaction", hash(transaction)]];
  return [card(`The file is the model of round ${round}`, facts(rows)), who.node];
}

function overviewPage() {
  const [headline, scope, tiles, now, charts] = [el("div"), el("div"), styled("div", "tiles"), card(), styled("div", "grid")];
  const top = card("", headline, el("details", { open: store.isReport }, el("summary", {}, "What was checked"), scope));
  const noCurve = card("Learning curve", soft("The record holds no test results. Give the dashboard --data to try each round's model on your own rows."));
  const [findings, map, curves] = [findingsOf(() => true), fateMap(), new Map()];
  const agreement = ["accepted", "rejected"].map((name) => ({ label: name, colour: name, value: (round) => round[`${name}_score`] }));
  const scores = chart("Median score against the reference", agreement);
  const costs = [
    chart(`Paid, ${symbol()}`, single("paid", (round) => store.units(round.paid_wei)), { fromZero: true }),
    chart("Gas", single("gas", (round) => round.gas), { format: compact, fromZero: true }),
    chart("Bytes on IPFS", single("bytes", (round) => round.bytes), { format: size, fromZero: true }),
  ];
  charts.append(noCurve, scores.node);
  const fates = (of) => Object.values(FATES).map((name) => numbers(name[0].toUpperCase() + name.slice(1), (row) => of(row)[name] || null, whole));
  const members = table("Members", [
    column.member,
    { title: "Role", value: (member) => member.role + (member.active ? "" : ", gone") },
    ...fates((member) => member.tally),
    column.money("Earned", "earned_wei"),
    column.money("Stake", "stake_wei"),
    column.money("Slashed", "slashed_wei"),
    column.money("Unclaimed", "unclaimed_wei"),
  ]);
  const rounds = table("Rounds", [
    column.round,
    { title: "State", value: stateOf },
    { title: "Audit", value: checkOf },
    ...fates((round) => round.counts),
    numbers("Gas", (round) => round.gas, whole),
    numbers("Bytes", (round) => round.bytes, size),
    { title: "Closed", value: (round) => round.closed_at, cell: (round) => moment(round.closed_at), kind: "number" },
  ]);

  function show() {
    const { report } = store.overview, metrics = [...new Set(store.rounds.flatMap((round) => Object.keys(round.metrics)))];
    verdict(headline, report);
    redraw(scope, [report.history_hash, report.checked, report.unchecked, report.tie], () => scopeOf(report));
    const figures = tilesOf(metrics[0]);
    redraw(tiles, figures, () => figures.map(([name, value]) => card("", styled("span", "soft name", name), el("b", {}, value))));
    now.hidden = !store.overview.now || report.ending !== null || !store.caughtUp;
    if (!now.hidden) redraw(now, store.overview.now, () => nowOf(store.overview.now));
    for (const name of metrics.slice(0, MOST_METRICS).filter((name) => !curves.has(name))) {
      curves.set(name, chart(`Learning curve: ${name}`, single(name, (round) => round.metrics[name])));
      noCurve.before(curves.get(name).node);
    }
    noCurve.hidden = metrics.length > 0 || store.isReport || !store.rounds.some((round) => round.round);
    for (const each of [...curves.values(), scores, ...costs]) each.show(store.rounds);
    findings.show();
    map.show();
    members.show(store.members.map((member) => ({ ...member, tally: { ...store.tally(member) } })));
    rounds.show(store.rounds.toReversed());
  }

  const model = store.overview.report.model ? provenanceOf(store.overview.report.model) : [];
  return { nodes: [top, findings.faults, ...model, tiles, now, charts, map.node, styled("div", "grid", costs.map((cost) => cost.node)), members.node, rounds.node, findings.withstood], show };
}

function roundPage(number) {
  const [head, findings, parts] = [card(), findingsOf((finding) => finding.chain_round === number), partsTable("Peers", column.member)];
  const shares = table("Shares of the sum", [column.member, column.hash("CID", (share) => share.cid)], { hideEmpty: true });
  const transactions = table("Transactions", [
    numbers("Block", (transaction) => transaction.block, whole),
    { title: "Holds", value: (transaction) => transaction.what, kind: "wide" },
    column.hash("Hash", (transaction) => transaction.hash),
  ]);

  async function show() {
    const place = store.rounds.findIndex((round) => round.chain_round === number), round = store.rounds[place];
    const view = round && (await store.round(number));
    const step = (to, label) => round && store.rounds[to] && el("a", { href: `#/round/${store.rounds[to].chain_round}` }, label);
    redraw(head, [round, Boolean(view), place + 1 < store.rounds.length], () => [
      styled("div", "row", el("h1", {}, `Chain round ${number}`), step(place - 1, "Previous"), step(place + 1, "Next"), el("a", { href: "#/" }, "Overview")),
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
    ["State", stateOf(round) + (round.round && round.closed === "finalised" ? `, as training round ${round.round}` : "")],
    ["Audit", checkOf(round)],
    ["Closed", moment(round.closed_at)],
    ["Metrics", Object.entries(round.metrics).map(([name, value]) => `${name} ${figure(value)}`).join(", ")],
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
  const lines = [["reference", "accepted"], ["progress", "rejected"]].map(([label, colour]) => ({ label, colour, value: (part) => part.scores[label] }));
  const charts = [chart("Scores", lines), chart(`Earned so far, ${symbol()}`, single("earned", (part) => store.units(part.so_far_wei)), { fromZero: true })];

  async function show() {
    const member = store.byAddress.get(address);
    const amounts = { Earned: "earned_wei", Stake: "stake_wei", Slashed: "slashed_wei", Withdrawn: "withdrawn_wei", Unclaimed: "unclaimed_wei" };
    redraw(head, member ?? null, () => [
      styled("div", "row", styled("h1", "name", store.nameOf(address)), el("a", { href: "#/" }, "Overview")),
      member ? facts([
        ["Address", hash(address)],
        ["Role", member.role + (member.active ? "" : ", gone")],
        ...Object.entries(amounts).map(([name, key]) => [name, `${money(member[key])} ${symbol()}`]),
      ]) : soft("This address is not a member."),
    ]);
    const rows = await store.partsOf(address);
    rows.reduce((sum, part) => (part.so_far_wei = sum + part.earned_wei), 0);
    charts.forEach((each) => each.show(rows));
    findings.show();
    parts.show(rows.toReversed());
  }

  return { nodes: [head, findings.faults, styled("div", "grid", charts.map((each) => each.node)), parts.node, findings.withstood], show };
}
