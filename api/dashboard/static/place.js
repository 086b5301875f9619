// The address holds the view, its filters and the moment: #/nodes/n1?effective=2027-01-05T09:30:00Z

const DAY_SECONDS = 86_400;
const MOMENTS = ["at", "effective"];

export function here() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [view, id] = path.split("/");
  const params = Object.fromEntries(new URLSearchParams(query));
  const kind = MOMENTS.find((name) => params[name]);
  return {
    view: view || "overview",
    id: new URLSearchParams(`id=${id ?? ""}`).get("id") || null,
    params,
    /** The query for routes that can tell what was true, and for those that only know what was known. */
    moment: kind ? { [kind]: params[kind] } : {},
    known: kind ? { at: params[kind] } : {},
    past: kind ? params[kind] : null,
    /** How many seconds back the slider and the charts reach. */
    span: Number(params.span) || DAY_SECONDS,
  };
}

/** Another view, at the same moment. */
export function link(view, id = null, params = {}) {
  return address(view, id, { ...params, ...here().moment, span: here().params.span });
}

/** This view, with some parameters changed. */
export function changed(params) {
  const place = here();
  return address(place.view, place.id, { ...place.params, ...params });
}

/** Changes parameters without adding a step to the browser's history. */
export function adjust(params) {
  location.replace(changed(params));
}

/** The parameters for another moment, seen in the way that is chosen now. */
export function momentAt(time) {
  const kind = here().params.effective ? "effective" : "at";
  return { at: null, effective: null, before: null, [kind]: new Date(time).toISOString() };
}

export function queryString(params) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value));
  return query.size ? `?${query}` : "";
}

function address(view, id, params) {
  const query = queryString(params).replaceAll("%3A", ":");
  return `#/${view}${id ? `/${encodeURIComponent(id)}` : ""}${query}`;
}
