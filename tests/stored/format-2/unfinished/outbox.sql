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
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(1,'869d093aa302ad4b',1.79870151957140898705e+09,'shop/job/-/work/claimed','{"v":1,"kind":"job","root":"shop/job/-/work/claimed","name":"work","items":[[0,[],{"name":"claimed keyed"}]],"queue":"default","priority":3,"options":{},"at":1798701519.571023,"life":"24a268783ce43930","tally":{"spent":0,"waits":0,"losses":0,"isolated":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"death":null,"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"headers":{"tenant":"acme"},"own_headers":{},"replaces":false,"added_at":0.0,"batch":null,"member_of":null,"after_batch":null}',1.79870151979030656815e+09,'unused',NULL);
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(2,'869d093aa302ad4b',1.79870151957262277603e+09,'shop/job/-/work/:571b3a410cef1f9a-923682bea6d5','{"v":1,"kind":"job","root":"shop/job/-/work/:571b3a410cef1f9a","name":"work","items":[[0,[],{"name":"claimed 1"}],[1,[],{"name":"claimed 2"}]],"queue":"default","priority":3,"options":{},"at":1798701519.5725057,"life":"571b3a410cef1f9a","tally":{"spent":0,"waits":0,"losses":0,"isolated":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"death":null,"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"headers":{"tenant":"acme"},"own_headers":{},"replaces":false,"added_at":0.0,"batch":null,"member_of":null,"after_batch":null}',1.79870151979030656815e+09,'unused',NULL);
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(3,'428057623ceca2ff',1.79870151983084845543e+09,'shop/job/-/work/unclaimed','{"v":1,"kind":"job","root":"shop/job/-/work/unclaimed","name":"work","items":[[0,[],{"name":"unclaimed keyed"}]],"queue":"default","priority":3,"options":{},"at":1798701519.8289912,"life":"9c4110dcd34871fe","tally":{"spent":0,"waits":0,"losses":0,"isolated":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"death":null,"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"headers":{"tenant":"acme"},"own_headers":{},"replaces":false,"added_at":0.0,"batch":null,"member_of":null,"after_batch":null}',NULL,NULL,NULL);
INSERT INTO "nextcall_sqlalchemy_outbox" VALUES(4,'428057623ceca2ff',1798701519.84041,'shop/job/-/work/:0859a34132c6f557-923682bea6d5','{"v":1,"kind":"job","root":"shop/job/-/work/:0859a34132c6f557","name":"work","items":[[0,[],{"name":"unclaimed 1"}],[1,[],{"name":"unclaimed 2"}]],"queue":"default","priority":3,"options":{},"at":1798701519.8326128,"life":"0859a34132c6f557","tally":{"spent":0,"waits":0,"losses":0,"isolated":false,"retry_at":null,"first_run":null,"last_run":null,"error":null,"trouble":null},"death":null,"failures":[],"failure_of":{},"generation":0,"first_id":null,"resumed_at":null,"headers":{"tenant":"acme"},"own_headers":{},"replaces":false,"added_at":0.0,"batch":null,"member_of":null,"after_batch":null}',NULL,NULL,NULL);
CREATE INDEX ix_nextcall_sqlalchemy_outbox_batch ON nextcall_sqlalchemy_outbox (batch);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('nextcall_sqlalchemy_outbox',4);
COMMIT;
