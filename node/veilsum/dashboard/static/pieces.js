// What the pages share: links, columns, and the tables of findings and of peers' parts.

const DEPTHS = {
  rebuilt: "rebuilt",
  public: "signatures and blobs",
  expired: "blobs expired",
  abandoned: "blobs removed",
  skipped: "signatures",
};
const SCORES = { reference: "Reference", progress: "Progress", crowd: "Crowd", length: "Length" };
const MOST_NAMED = 12;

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
  money: (title, key) =>
    numbers(
      `${title}, ${symbol()}`,
      (row) => row[key] || null,
      (wei) => (wei ? money(wei) : ""),
    ),
};

function findingsTable(title) {
  const named = (finding) => [finding.party, ...finding.signers].filter(Boolean);
  const evidence = (finding) => [...Object.entries(finding.evidence), ["transaction", finding.transaction]];
  const columns = [
    column.round,
    { title: "What", value: (finding) => finding.what, kind: "wide" },
    { title: "Blame", value: (finding) => finding.blame },
    {
      title: "Concerns",
      value: (f) => named(f).join(" "),
      cell: (f) => memberLinks(named(f)),
      kind: "who",
      optional: true,
    },
    {
      title: "Evidence",
      value: (finding) => evidence(finding).join(" "),
      cell: (finding) =>
        facts(
          evidence(finding).map(([name, value]) => [name, hash(value)]),
          "evidence",
        ),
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
  const papers = (part) => [
    ["CID", hash(part.cid)],
    ["Transaction", hash(part.transaction)],
  ];
  return table(title, [
    first,
    {
      title: "Update",
      value: (part) => part.fate,
      cell: (part) => [fate(part.fate), part.seated && styled("span", "soft", ", seated")],
      kind: "whole",
    },
    { title: "Reason", value: (part) => part.reason, kind: "wide", optional: true },
    ...scores,
    numbers("Worth", (part) => part.worth),
    numbers("Epsilon", (part) => part.epsilon),
    column.money("Earned", "earned_wei"),
    column.money("Slashed", "slashed_wei"),
    {
      title: "CID and transaction",
      value: (part) => `${part.cid ?? ""} ${part.transaction ?? ""}`,
      cell: (part) => part.transaction && el("details", {}, el("summary", {}, "Show"), facts(papers(part), "evidence")),
    },
  ]);
}
