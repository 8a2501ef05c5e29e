-- All rows are made up. Times are epoch milliseconds.
PRAGMA journal_mode = WAL;
BEGIN;

INSERT INTO spaces VALUES ('main', 'Tuesday group'), ('committee', 'Committee');

INSERT INTO project_config VALUES ('character', 'Warm and brief, like a good coach. No emoji.');

INSERT INTO space_config VALUES
    ('main', 'context.mode', 'context', 'system'),
    ('main', 'context.window_size', '10', 'system'),
    ('main', 'system_prompt', 'This is the Tuesday group. Many here are beginners.', 'dashboard'),
    ('committee', 'context.mode', 'context', 'example:ada');

INSERT INTO space_roles VALUES
    ('main', 'example:ada', 'Ada Example', 'admin', 1767225600000),
    ('main', 'example:ben', 'Ben Sample', 'member', 1767225600000),
    ('main', 'example:cleo', 'Cleo Placeholder', 'member', 1767225600000),
    ('committee', 'example:ada', 'Ada Example', 'admin', 1767225600000);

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
