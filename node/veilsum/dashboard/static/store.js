// What the page knows. A report carries it in its own elements, and a dashboard asks its server.

const ROUNDS_REMEMBERED = 50;

const store = {
  isReport: document.getElementById("news") !== null,
  version: 0,
  overview: null,
  members: [],
  rounds: [],
  caughtUp: false,
  trouble: "",
  byAddress: new Map(),
  tallies: [],
  details: new Map(),

  async load(route) {
    if (this.isReport) return JSON.parse(document.getElementById(route)?.textContent ?? "null");
    return (await fetch(route)).json();
  },

  // Whether there was any.
  async takeNews() {
    const next = (this.rounds.at(-1)?.chain_round ?? -1) + 1;
    const news = await this.load(this.isReport ? "news" : `news/${this.version}/${next}`);
    const changed = news.overview || news.rounds.length || news.caught_up !== this.caughtUp;
    const beganAgain = news.overview && this.overview && news.overview.generation !== this.overview.generation;
    Object.assign(this, { version: news.version, caughtUp: news.caught_up, trouble: news.trouble });
    if (news.overview) {
      Object.assign(this, { overview: news.overview, members: news.overview.members });
      this.byAddress = new Map(this.members.map((member) => [member.address, member]));
    }
    if (beganAgain) Object.assign(this, { rounds: [], tallies: [], details: new Map() });
    else news.rounds.forEach((round) => this.add(round));
    return changed;
  },

  add(round) {
    this.rounds.push(round);
    const counts = (round.counts = { accepted: 0, rejected: 0, absent: 0, posted: 0 });
    for (let number = 0; number < round.fates.length; number++) {
      const name = FATES[round.fates[number]];
      if (name) (counts[name]++, this.tally({ number })[name]++);
    }
  },

  tally({ number }) {
    return (this.tallies[number] ??= { accepted: 0, rejected: 0, absent: 0, posted: 0 });
  },

  round(number) {
    if (this.details.size > ROUNDS_REMEMBERED) this.details.clear();
    const forget = () => void this.details.delete(number);
    if (!this.details.has(number)) this.details.set(number, this.load(`round/${number}`).catch(forget));
    return this.details.get(number);
  },

  async partsOf(address) {
    if (!this.isReport) return this.load(`member/${address}`);
    const parts = [];
    for (const round of this.rounds) {
      const view = await this.load(`round/${round.chain_round}`);
      parts.push(...(view?.parts.filter((part) => part.address === address) ?? []));
    }
    return parts;
  },

  // Members choose their own names, so the number tells two with one name apart.
  nameOf(address) {
    const member = this.byAddress.get(address);
    return !member ? address : member.name ? `${member.number} · ${member.name}` : `peer ${member.number}`;
  },

  units(wei) {
    return wei / 10 ** this.overview.report.currency.decimals;
  },
};
