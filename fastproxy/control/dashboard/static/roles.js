const VIEWER = ["overview", "spend", "fleet", "requests", "routing", "rollout", "history"];
const OPERATOR = [...VIEWER, "drain", "rollback", "empty-cache", "end-rollout"];

/** Each role's screens and actions. This only hides things: the gateway does the refusing. */
const GRANTS = {
  viewer: VIEWER,
  operator: OPERATOR,
  admin: [...OPERATOR, "keys", "audit"],
  "team-admin": ["overview", "spend", "requests", "keys"],
};

export const may = (me, screenOrAction) => GRANTS[me.role].includes(screenOrAction);
