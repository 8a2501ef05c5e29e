-- The tables of a Mercury 0.9.0 database, with only the columns that agent-entry reads.
-- All rows are made up. Times are epoch milliseconds.
PRAGMA journal_mode = WAL;
BEGIN;

CREATE TABLE spaces (id TEXT PRIMARY KEY, name TEXT);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY, space_id TEXT, role TEXT, content TEXT, created_at INTEGER
);
CREATE TABLE chat_state (space_id TEXT PRIMARY KEY, min_message_id INTEGER, clear_boundary INTEGER);
CREATE TABLE space_roles (
    space_id TEXT, platform_user_id TEXT, display_name TEXT, role TEXT,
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

INSERT INTO spaces VALUES ('main', 'Tuesday group'), ('committee', 'Committee');

INSERT INTO project_config VALUES ('character', 'Warm and brief, like a good coach. No emoji.');

INSERT INTO space_config VALUES
    ('main', 'context.mode', 'context', 'system'),
    ('main', 'context.window_size', '10', 'system'),
    ('main', 'system_prompt', 'This is the Tuesday group. Many here are beginners.', 'dashboard'),
    ('committee', 'context.mode', 'context', 'example:ada');

INSERT INTO space_roles VALUES
    ('main', 'example:ada', 'Ada Example', 'admin'),
    ('main', 'example:ben', 'Ben Sample', 'member'),
    ('main', 'example:cleo', 'Cleo Placeholder', 'member'),
    ('committee', 'example:ada', 'Ada Example', 'admin');

INSERT INTO space_preferences VALUES
    ('main', 'language', 'Answer in English.'),
    ('main', 'units', 'Give distances in km and pace in min/km.');

INSERT INTO messages VALUES
    (1, 'main', 'user', 'What time do we start on Tuesdays?', 1772474400000),
    (2, 'main', 'assistant', 'At 18:30, from the boathouse.', 1772474406000),
    (3, 'main', 'user', 'The footbridge is closed until May. Please remember that.', 1772712000000),
    (4, 'main', 'assistant', 'Noted. The River Loop is off until it reopens.', 1772712009000);

INSERT INTO tasks VALUES
    (1, 'main', 'weekly-plan', 'Post the route and start time for this Tuesday.', 'example:ada', 1);

COMMIT;
