-- The tables of a Mercury 0.9.0 database, with only the columns that agent-entry needs.
CREATE TABLE spaces (id TEXT PRIMARY KEY, name TEXT);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY, space_id TEXT, role TEXT, content TEXT, created_at INTEGER
);
CREATE TABLE chat_state (space_id TEXT PRIMARY KEY, min_message_id INTEGER, clear_boundary INTEGER);
CREATE TABLE space_roles (
    space_id TEXT, platform_user_id TEXT, display_name TEXT, role TEXT, created_at INTEGER,
    PRIMARY KEY (space_id, platform_user_id)
);
CREATE TABLE space_config (
    space_id TEXT, key TEXT, value TEXT, updated_by TEXT, PRIMARY KEY (space_id, key)
);
CREATE TABLE space_preferences (space_id TEXT, key TEXT, value TEXT, PRIMARY KEY (space_id, key));
CREATE TABLE project_config (key TEXT PRIMARY KEY, value TEXT);
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, space_id TEXT, name TEXT, prompt TEXT, created_by TEXT, active INTEGER
);
