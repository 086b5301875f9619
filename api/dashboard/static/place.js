// The address holds the view, its filters and the moment: #/nodes/n1?effective=2027-01-05T09:30:00Z

const DAY_SECONDS = 86_400;
/** What goes along from one view to the next. */
const SHARED = ["at", "effective", "span", "until"];
/** A place in a list holds only for one moment, and one set of filters. */
export const FIRST_PAGE = { after: null, before: null, start: null };
export const LIVE = { at: null, effective: null, until: null, ...FIRST_PAGE };

let adjusted = null;

const only = (params, names) => Object.fromEntries(names.filter((name) => params[name]).map((name) => [name, params[name]]));

export function here() {
  // A + stays one, as in a time's zone.
  const [path, query] = location.hash.replace(/^#\/?/, "").replaceAll("+", "%2B").split("?");
  const [view, id] = path.split("/");
  const params = Object.fromEntries(new URLSearchParams(query));
  return {
    view,
    id: new URLSearchParams(`id=${id ?? ""}`).get("id") || null,
    params,
    /** The query for routes that can tell what was true. */
    moment: only(params, ["at", "effective"]),
    past: params.effective || params.at || null,
    /** The slider and the charts cover this many seconds, up to `params.until` or now. */
    span: Number(params.span) || DAY_SECONDS,
  };
}

/** Another view, at the same moment. */
export function link(view, id = null, params = {}) {
  return address(view, id, { ...only(here().params, SHARED), ...params });
}

/** This view, with some parameters changed. */
export function changed(params) {
  const place = here();
  return address(place.view, place.id, { ...place.params, ...params });
}

/** Changes parameters. Unless it `isStep`, that adds nothing to the browser's history. */
export function adjust(params, { isStep = false } = {}) {
  location[isStep ? "assign" : "replace"](changed(params));
  adjusted = location.hash;
}

// A field keeps its text while it has the focus, so it must lose that when Back changes the address.
addEventListener("hashchange", () => {
  if (location.hash === adjusted) return;
  adjusted = null;
  if (document.activeElement?.matches("input:not([type=range])")) document.activeElement.blur();
});

/** Someone who only runs jobs starts from their own. */
export const homeOf = (me) => (me?.role === "submitter" ? "work" : "overview");

/** The parameters for another moment, seen in the way that is chosen now. */
export function momentAt(time) {
  const kind = here().params.effective ? "effective" : "at";
  return { at: null, effective: null, ...FIRST_PAGE, [kind]: new Date(time).toISOString() };
}

export const justAfter = (seq) => ({ at: seq, effective: null, ...FIRST_PAGE });

export function queryString(params) {
  const query = new URLSearchParams(Object.entries(params).filter(([, value]) => value || value === 0));
  return query.size ? `?${query}`.replaceAll("+", "%20") : "";
}

function address(view, id, params) {
  const query = queryString(params).replaceAll("%3A", ":");
  return `#/${view}${id ? `/${encodeURIComponent(id)}` : ""}${query}`;
}
