-- The search for older messages. The companion and the operator's commands both run these
-- statements. Each begins with its name, and ends before a blank line.

-- ON THE HOST'S DATABASE

-- What a caller may see: the messages after an id and since a time. With no row, they see none.
-- name: visible
SELECT ifnull((
    SELECT max(
        ifnull(CAST(min_message_id AS INTEGER), 0), ifnull(CAST(clear_boundary AS INTEGER), 0)
    )
    FROM chat_state WHERE space_id = :space
), 0) AS after, since
FROM (
    SELECT iif(:may_search, 0, (
        SELECT created_at FROM space_roles WHERE space_id = :space AND platform_user_id = :caller
    )) AS since
    -- The database of an older example project has no such column, and so gets this one.
    FROM (SELECT NULL AS created_at)
)
WHERE typeof(since) IN ('integer', 'real') AND EXISTS (
    SELECT 1 FROM space_config WHERE space_id = :space AND key = 'context.mode' AND value = 'context'
);

-- Some of the messages to index. The + keeps SQLite from sorting the whole space to find them.
-- name: unindexed
SELECT id, role, created_at AS at, substr(CAST(content AS TEXT), 1, 8000) AS content
FROM messages
WHERE id > :last AND id <= :until AND +space_id = :space
    AND role IN ('user', 'assistant', 'ambient') AND content != ''
    AND created_at BETWEEN 0 AND 1e14
    AND id NOT IN (SELECT value FROM json_each(:forgotten))
ORDER BY id LIMIT :count;

-- The best of the messages that are too long to quote whole: several times as many as can be sent.
-- name: long_texts
SELECT messages.id, substr(CAST(content AS TEXT), 1, 8000) AS text
FROM json_each(:ids) CROSS JOIN messages ON messages.id = value
WHERE length(text) > 600 LIMIT 10 + :tokens / 100;

-- The text of the ranked messages, as much as a variable should hold. Of a long one, only the part
-- around its spot. The index may be out of date, so each limit is applied again.
-- It has the prompts of tasks that ran without the companion. Only their text gives them away.
-- name: quote
WITH ranked AS (
    SELECT key AS rank, json_extract(value, '$.id') AS id, json_extract(value, '$.spot') AS spot
    FROM json_each(:ranked)
),
allowed AS (
    SELECT rank, id, role, created_at, spot, substr(CAST(content AS TEXT), 1, 8000) AS text
    FROM ranked CROSS JOIN messages USING (id)
    WHERE +space_id = :space AND id > :after AND created_at >= :since
        AND id NOT IN (SELECT value FROM json_each(:forgotten))
        AND NOT (role = 'user' AND content IN (
            SELECT prompt FROM tasks WHERE space_id = :space AND prompt IS NOT NULL
        ))
),
placed AS (SELECT *, min(length(text) - 599, spot - 200) AS start FROM allowed),
cut AS (
    -- An overheard message begins with its speaker's name, which must stay.
    SELECT *, iif(
        start <= 80,
        substr(text, 1, 600) || iif(length(text) > 600, '…', ''),
        iif(role = 'ambient', substr(text, 1, instr(substr(text, 1, 80), ': ')) || ' ', '')
            || '…' || substr(text, start, 600) || iif(length(text) >= start + 600, '…', '')
    ) AS content
    FROM placed
)
SELECT id, role, created_at AS createdAt, content
FROM (
    SELECT *, sum(length(CAST(json_quote(content) AS BLOB)) + 100) OVER (ORDER BY rank) AS bytes
    FROM cut
)
WHERE bytes <= min(80000, 24000 + 8 * :tokens)
ORDER BY rank;

-- ON ONE SPACE'S INDEX

-- A message's place counts from the start of the chat, so its neighbours are one above and below.
-- The index has the words of a message, but not its text.
-- name: create
CREATE TABLE messages (
    place INTEGER PRIMARY KEY, id INTEGER UNIQUE, at INTEGER, speaker TEXT, size INTEGER
);
CREATE INDEX messages_by_time ON messages (at);
CREATE VIRTUAL TABLE words USING fts5(
    text, content = '', detail = none, columnsize = 0, prefix = '3 4',
    tokenize = "porter unicode61 categories 'L* N* M*'"
);
-- FTS5 merges a fixed number of pages at a time, so small pages make its pauses short.
INSERT INTO words (words, rank) VALUES ('pgsz', 1000);

-- name: open
CREATE VIRTUAL TABLE temp.question USING fts5(text, tokenize = "unicode61 categories 'L* N* M*'");
CREATE VIRTUAL TABLE temp.question_words USING fts5vocab(question, row);

-- name: add_message
INSERT INTO messages (id, at, speaker, size) VALUES (:id, :at, :speaker, length(:content));

-- name: add_words
INSERT INTO words (rowid, text) VALUES ((SELECT max(place) FROM messages), :folded);

-- name: ask
INSERT INTO question VALUES (:folded);

-- The best messages' ids, each with its rarest word of the question. Only what the caller may see
-- counts, and the work is bounded however long the chat is. Scores are whole numbers, so that every
-- version of SQLite adds them up alike.
-- name: rank
WITH visible AS MATERIALIZED (
    SELECT max(
        (SELECT place FROM messages WHERE id > :after ORDER BY id LIMIT 1),
        (SELECT place FROM messages WHERE at >= :since ORDER BY at, place LIMIT 1)
    ) AS first, (SELECT max(place) FROM messages) AS last
),
asked AS MATERIALIZED (
    SELECT term AS word FROM question_words ORDER BY length(term) DESC, term LIMIT 60
),
-- The tokenizer stems English. In other languages, a word's first letters stand for its forms.
terms AS MATERIALIZED (
    SELECT word, '"' || word || '"' AS query FROM asked
    UNION
    SELECT substr(word, 1, 4), '"' || substr(word, 1, 4) || '"*' FROM asked WHERE length(word) >= 4
),
-- How many messages lie between two uses of a term, judged by its last 100 uses.
sampled AS MATERIALIZED (
    SELECT word, query, (
        SELECT (last + 2 - iif(count(*) < 100, first, min(rowid))) / (nullif(count(*), 0) + 0.5)
        FROM (
            SELECT rowid FROM words WHERE words MATCH query AND rowid >= first
            ORDER BY rowid DESC LIMIT 100
        )
    ) AS gap
    FROM terms, visible
    WHERE first IS NOT NULL
),
weighed AS MATERIALIZED (
    SELECT word, query, gap, CAST(1000 * ln(gap) AS INTEGER) AS rarity
    FROM sampled
    -- A few words that ask nothing, such as "thank you", need one that is rare in this chat.
    WHERE gap AND (length(:message) >= 20 OR :message GLOB '*[?؟？]*' OR EXISTS (
        SELECT 1 FROM sampled, visible WHERE gap > min(100, (last + 2 - first) / 4.0)
    ))
    -- Without a limit, SQLite drops the order of a subquery.
    ORDER BY gap DESC, query LIMIT 120
),
-- The rarest terms are read first, and the common ones only if there is room.
uses AS MATERIALIZED (
    SELECT words.rowid AS place, rarity
    FROM visible CROSS JOIN weighed CROSS JOIN words
    WHERE words MATCH query AND words.rowid >= max(first, last - CAST(8000 * gap AS INTEGER))
    LIMIT 8000
),
matches AS MATERIALIZED (
    SELECT place, sum(rarity) AS total, max(rarity) AS rarest
    FROM uses GROUP BY place ORDER BY total DESC, place DESC LIMIT 400
),
-- The square puts one good match above many poor ones. A long message matches more by chance.
seeds AS MATERIALIZED (
    SELECT place, at, rarest, CAST(total * total / sqrt(size + 50) AS INTEGER) AS score
    FROM matches CROSS JOIN messages USING (place)
    ORDER BY score DESC, place DESC LIMIT 150
),
-- An answer seldom repeats the words of its question. So a match gives a share, in percent, to the
-- next message, and a smaller one to the rest of its conversation, which others may interrupt.
shared AS MATERIALIZED (
    SELECT near.id, near.speaker, max(iif(near.place = seeds.place, rarest, -1)) AS rarest, sum(
        score * CASE near.place - seeds.place
            WHEN 0 THEN 100 WHEN 1 THEN 50 WHEN -1 THEN 25 WHEN 2 THEN 25 WHEN -2 THEN 25 ELSE 15
        END
    ) AS score
    FROM visible, seeds CROSS JOIN messages AS near
    WHERE near.place BETWEEN max(first, seeds.place - 10) AND seeds.place + 10
        AND abs(near.at - seeds.at) <= 6 * 3600000
    GROUP BY near.place
),
-- A speaker is a member's id, or the first name on an overheard message. In other scripts than
-- Latin, a name may have a prefix or an ending.
named AS MATERIALIZED (
    SELECT speaker FROM (SELECT DISTINCT speaker FROM shared)
    WHERE ' ' || :message || ' ' GLOB '*[^a-z]'
        || ifnull((SELECT value FROM json_each(:names) WHERE key = speaker), speaker) || '[^a-z]*'
)
SELECT id, ifnull((SELECT max(word) FROM weighed WHERE rarity = rarest), '') AS word
FROM shared
ORDER BY score * iif(speaker IN named, 4, 1) DESC, id DESC
LIMIT 50 + :tokens / 10;
