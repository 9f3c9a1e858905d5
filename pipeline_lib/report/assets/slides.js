// The table of slides: searched, sorted, and drawn a page at a time.
{
  const PAGE = 12;
  const rejected = (slide) => Object.entries(slide.rejected).filter(([cause]) => cause !== "background");
  const has = (key) => data.slides.some((slide) => slide[key] != null);
  const currentColumns = () => [
    has("thumbnail") && { title: "Tissue", show: (slide) => slide.thumbnail && element("img", { src: slide.thumbnail, alt: "" }) },
    { title: "Slide", value: (slide) => slide.slide_id, show: (slide) => element("a", { href: `#slide=${slide.number}` }, slide.slide_id) },
    { title: "Patient", value: (slide) => slide.patient_id },
    endpoint() && { title: data.endpoints.length > 1 ? endpoint().name : "Label", value: (slide) => answersFor(slide)?.label },
    has("cohort") && { title: "Cohort", value: (slide) => slide.cohort },
    { title: "Status", value: (slide) => (slide.reason ? `${slide.status}: ${slide.reason}` : slide.status) },
    has("mpp") && { title: "µm/px", value: (slide) => slide.mpp, show: (slide) => fixed(slide.mpp, 3) },
    { title: "Patches", value: (slide) => slide.patches },
    has("focus") && { title: "Focus", value: (slide) => slide.focus, show: (slide) => fixed(slide.focus) },
    has("distance") && { title: "Distance", value: (slide) => slide.distance, show: (slide) => fixed(slide.distance) },
    has("remarks") && { title: "Remarks", value: (slide) => slide.remarks },
    data.slides.some((slide) => rejected(slide).length) && {
      title: "Rejected",
      value: (slide) => rejected(slide).reduce((sum, [, count]) => sum + count, 0),
      show: (slide) => rejected(slide).map(([cause, count]) => `${count} ${cause}`).join(", "),
    },
    ...data.models.map(([model, title]) => ({
      title: `${title}: ${endpoint().score}, call`,
      value: (slide) => answersFor(slide)?.scores[model],
      show: (slide) => [fixed(answersFor(slide)?.scores[model]), answersFor(slide)?.calls[model]].filter(Boolean).join(", "),
    })),
  ].filter(Boolean);
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) => (typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a ?? "", b ?? ""));
  data.slides.forEach((slide, number) => (slide.number = number));
  const ordered = [...data.slides].sort((a, b) => (a.status === "ok") - (b.status === "ok"));
  const table = byId("slide-table");
  let columns = [];
  let start = 0;

  const draw = (length = PAGE) => {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const found = ordered.filter((slide) => words.every((word) => slide.text.includes(word)));
    const rows = found.slice(start, start + length).map((slide) =>
      element(
        "tr",
        { className: slide.status === "ok" && !(slide.distance > 1) ? "" : "failed", onclick: () => (location.hash = `slide=${slide.number}`) },
        columns.map((column) => element("td", {}, (column.show ?? column.value)(slide))),
      ),
    );
    table.tBodies[0].replaceChildren(...rows);
    byId("page-place").textContent = found.length ? `${start + 1} to ${start + rows.length} of ${found.length}` : "No slide matches";
    byId("previous-page").disabled = start === 0;
    byId("next-page").disabled = start + length >= found.length;
  };
  const turnTo = (row, length) => {
    start = row;
    draw(length);
  };

  const headerOf = (column) => {
    const header = element("th", { scope: "col" });
    const sort = () => {
      const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      ordered.sort((a, b) => sign * compare(column.value(a), column.value(b)));
      turnTo(0);
    };
    header.append(column.value ? element("button", { type: "button", onclick: sort }, column.title) : column.title);
    return header;
  };
  const drawAnew = () => {
    columns = currentColumns();
    for (const slide of data.slides) {
      slide.text = columns.map((column) => column.value?.(slide)).filter((value) => typeof value === "string").join(" ").toLowerCase();
    }
    table.tHead.rows[0].replaceChildren(...columns.map(headerOf));
    turnTo(0);
  };
  addEventListener("endpoint", drawAnew);
  byId("search").oninput = () => turnTo(0);
  byId("previous-page").onclick = () => turnTo(start - PAGE);
  byId("next-page").onclick = () => turnTo(start + PAGE);
  addEventListener("beforeprint", () => turnTo(0, 200));
  addEventListener("afterprint", () => turnTo(0));
  drawAnew();
}
