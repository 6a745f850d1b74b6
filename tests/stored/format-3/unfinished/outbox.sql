BEGIN TRANSACTION;
CREATE TABLE nextcall_sqlalchemy_outbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	batch VARCHAR(32) NOT NULL, 
	created DOUBLE NOT NULL, 
	entry VARCHAR(255) NOT NULL, 
	record TEXT NOT NULL, 
	claimed_at DOUBLE, 
	checkpoint TEXT, 
	error TEXT
);
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(1,'05fac04ec3e3c6ee',1.79877501442421913148e+09,'shop/job/-/work/claimed','{"v":2,"kind":"job","root":"shop/job/-/work/claimed","name":"work","items":[[0,[],{"name":"claimed keyed"}]],"queue":"default","priority":3,"options":{},"at":1798775014.4237044,"life":"5edae50aa5c5ff55","tally":{"spent":0,"retries":0,"waits":0,"losses":0,"isolated":false,"parked":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"is_resumed":false,"headers":{"tenant":"acme"},"own_headers":{},"own_traits":{},"member_of":null,"after_batch":null}',1798775014.47232,'unused',NULL);
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(2,'05fac04ec3e3c6ee',1.79877501443371224407e+09,'shop/job/-/work/:1eae1214070c6667-923682bea6d5','{"v":2,"kind":"job","root":"shop/job/-/work/:1eae1214070c6667","name":"work","items":[[0,[],{"name":"claimed 1"}],[1,[],{"name":"claimed 2"}]],"queue":"default","priority":3,"options":{},"at":1798775014.433555,"life":"1eae1214070c6667","tally":{"spent":0,"retries":0,"waits":0,"losses":0,"isolated":false,"parked":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"is_resumed":false,"headers":{"tenant":"acme"},"own_headers":{},"own_traits":{},"member_of":null,"after_batch":null}',1798775014.47232,'unused',NULL);
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(3,'af18ebcf31f440f1',1.7987750145762472153e+09,'shop/job/-/work/unclaimed','{"v":2,"kind":"job","root":"shop/job/-/work/unclaimed","name":"work","items":[[0,[],{"name":"unclaimed keyed"}]],"queue":"default","priority":3,"options":{},"at":1798775014.5746844,"life":"7bfe554fd4f0d6c0","tally":{"spent":0,"retries":0,"waits":0,"losses":0,"isolated":false,"parked":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"is_resumed":false,"headers":{"tenant":"acme"},"own_headers":{},"own_traits":{},"member_of":null,"after_batch":null}',NULL,NULL,NULL);
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(4,'af18ebcf31f440f1',1.79877501457878065114e+09,'shop/job/-/work/:1eae1214070c6667-5bf775530e2e','{"v":2,"kind":"job","root":"shop/job/-/work/:1eae1214070c6667","name":"work","items":[[2,[],{"name":"unclaimed 1"}],[3,[],{"name":"unclaimed 2"}]],"queue":"default","priority":3,"options":{},"at":1798775014.5783727,"life":"4d6accfad12e7449","tally":{"spent":0,"retries":0,"waits":0,"losses":0,"isolated":false,"parked":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"is_resumed":false,"headers":{"tenant":"acme"},"own_headers":{},"own_traits":{},"member_of":null,"after_batch":null}',NULL,NULL,NULL);
CREATE INDEX ix_nextcall_sqlalchemy_outbox_batch ON nextcall_sqlalchemy_outbox (batch);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('nextcall_sqlalchemy_outbox',4);
COMMIT;
