CREATE TABLE ferrule_blobs (
    digest text NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE ferrule_format (
    version integer NOT NULL
);
CREATE TABLE ferrule_listing (
    run_id text NOT NULL,
    entry text NOT NULL,
    state text NOT NULL,
    "position" double precision NOT NULL,
    metadata text
);
CREATE TABLE ferrule_records (
    run_id text NOT NULL,
    sequence integer NOT NULL,
    kind text NOT NULL,
    key text NOT NULL,
    "time" double precision NOT NULL,
    checksum text NOT NULL,
    data text NOT NULL
);
CREATE TABLE ferrule_released_blobs (
    digest text NOT NULL
);
CREATE TABLE ferrule_run_blobs (
    run_id text NOT NULL,
    digest text NOT NULL,
    sequence integer NOT NULL
);
CREATE TABLE ferrule_runs (
    run_id text NOT NULL,
    task text NOT NULL,
    state text NOT NULL,
    started double precision NOT NULL,
    updated double precision NOT NULL,
    length integer NOT NULL,
    listed integer DEFAULT 0 NOT NULL
);
INSERT INTO ferrule_blobs VALUES ('1858d435cb47eaff8743153afd8af8403cd34ba483a70caa63b7a379f05182ff', '\x28b52ffd600e195d00002022413d22010007da032c');
INSERT INTO ferrule_blobs VALUES ('2a1d02086d2bc73dc91f5745f14d7e53d1365a01dbdab987423e93383ef61f1f', '\x28b52ffd600022c50600561231189027e9985f96a5a290b0b02177568c914d5a1a20bfff07202d00290028006a67c969ca26175a7bc92da457c56b7c8e1867e7253e4a4f9e5b0da91c05c22818c3186881801e8401300e0a015fd458db92d990b2ed719fb931ba7d5e7f362c3bdd7f3e7a6dd0ce17b70e81c1501083e89c27292c01ece5086b99f12de6e386f2902d36b7564a8e2fea13dfb692859fafe57c7ade6b12c38218ff640b2944410cda22ede6dfe41cf6c2a42e72762ea885f4b7dbf358fa29e8a95548d784c606abe8c6300204004384a85fe4869a026483a5068d0f66');
INSERT INTO ferrule_blobs VALUES ('40115ca350b4051176d59ed63e6dbb8f709759adad01b0651daee2bfd3db2180', '\x28b52ffd8048020010005400001078780100fbff39c002020010780200107802001078020010780200107802001078020010781100007822');
INSERT INTO ferrule_blobs VALUES ('53267f46d6fe97f6f51693b8d2f758de271384ca182e60cdeaa18dc317a249da', '\x28b52ffd8048000040005400001022780100fbff39c00202001078020010780200107802001078020010780200107802001078020010780200107802001078020010780200107802001078020010780200107802001078020010780200107802001078020010780200107802001078020010780200107802001078020010780200107802001078020010780200107803001078');
INSERT INTO ferrule_blobs VALUES ('612c7baf2f07ea08adadc24ea38a114709869db351a689c6a6343795126d4e00', '\x28b52ffd60721685000040225c75303065392201006797be1801');
INSERT INTO ferrule_blobs VALUES ('dfe957b9412c7f6cb8ee79c2810622ae2fd459a2f19c3933528e0cde0790b1a2', '\x28b52ffd60e02da50000606974656d2c616d6f756e740a0100d1ee7c4902');
INSERT INTO ferrule_format VALUES (2);
INSERT INTO ferrule_listing VALUES ('original', '', 'unfinished', -2, '{"metadata":{}}');
INSERT INTO ferrule_listing VALUES ('fork', '', 'unfinished', -1798567435.9824965, '{"metadata":{}}');
INSERT INTO ferrule_records VALUES ('original', 0, 'task', '0', 1, 'd16020d6', '{"task":"Keep these."}');
INSERT INTO ferrule_records VALUES ('original', 1, 'result', '1.call1', 2, '50081153', '{"value":{"$":"blobs","v":["2a1d02086d2bc73dc91f5745f14d7e53d1365a01dbdab987423e93383ef61f1f"]}}');
INSERT INTO ferrule_records VALUES ('fork', 0, 'task', '0', 1, '3baa9cca', '{"task":"Keep these."}');
INSERT INTO ferrule_records VALUES ('fork', 1, 'result', '1.call1', 2, '35184db1', '{"value":{"$":"blobs","v":["2a1d02086d2bc73dc91f5745f14d7e53d1365a01dbdab987423e93383ef61f1f"]}}');
INSERT INTO ferrule_run_blobs VALUES ('original', '1858d435cb47eaff8743153afd8af8403cd34ba483a70caa63b7a379f05182ff', 1);
INSERT INTO ferrule_run_blobs VALUES ('original', '2a1d02086d2bc73dc91f5745f14d7e53d1365a01dbdab987423e93383ef61f1f', 1);
INSERT INTO ferrule_run_blobs VALUES ('original', '40115ca350b4051176d59ed63e6dbb8f709759adad01b0651daee2bfd3db2180', 1);
INSERT INTO ferrule_run_blobs VALUES ('original', '53267f46d6fe97f6f51693b8d2f758de271384ca182e60cdeaa18dc317a249da', 1);
INSERT INTO ferrule_run_blobs VALUES ('original', '612c7baf2f07ea08adadc24ea38a114709869db351a689c6a6343795126d4e00', 1);
INSERT INTO ferrule_run_blobs VALUES ('original', 'dfe957b9412c7f6cb8ee79c2810622ae2fd459a2f19c3933528e0cde0790b1a2', 1);
INSERT INTO ferrule_run_blobs VALUES ('fork', '1858d435cb47eaff8743153afd8af8403cd34ba483a70caa63b7a379f05182ff', 1);
INSERT INTO ferrule_run_blobs VALUES ('fork', '2a1d02086d2bc73dc91f5745f14d7e53d1365a01dbdab987423e93383ef61f1f', 1);
INSERT INTO ferrule_run_blobs VALUES ('fork', '40115ca350b4051176d59ed63e6dbb8f709759adad01b0651daee2bfd3db2180', 1);
INSERT INTO ferrule_run_blobs VALUES ('fork', '53267f46d6fe97f6f51693b8d2f758de271384ca182e60cdeaa18dc317a249da', 1);
INSERT INTO ferrule_run_blobs VALUES ('fork', '612c7baf2f07ea08adadc24ea38a114709869db351a689c6a6343795126d4e00', 1);
INSERT INTO ferrule_run_blobs VALUES ('fork', 'dfe957b9412c7f6cb8ee79c2810622ae2fd459a2f19c3933528e0cde0790b1a2', 1);
INSERT INTO ferrule_runs VALUES ('original', '"Keep these."', 'unfinished', 1, 2, 2, 1);
INSERT INTO ferrule_runs VALUES ('fork', '"Keep these."', 'unfinished', 1, 1798567435.9824965, 2, 1);
ALTER TABLE ONLY ferrule_blobs
    ADD CONSTRAINT ferrule_blobs_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY ferrule_format
    ADD CONSTRAINT ferrule_format_pkey PRIMARY KEY (version);
ALTER TABLE ONLY ferrule_listing
    ADD CONSTRAINT ferrule_listing_pkey PRIMARY KEY (run_id, entry);
ALTER TABLE ONLY ferrule_records
    ADD CONSTRAINT ferrule_records_pkey PRIMARY KEY (run_id, sequence);
ALTER TABLE ONLY ferrule_released_blobs
    ADD CONSTRAINT ferrule_released_blobs_pkey PRIMARY KEY (digest);
ALTER TABLE ONLY ferrule_run_blobs
    ADD CONSTRAINT ferrule_run_blobs_pkey PRIMARY KEY (run_id, digest);
ALTER TABLE ONLY ferrule_runs
    ADD CONSTRAINT ferrule_runs_pkey PRIMARY KEY (run_id);
CREATE INDEX ferrule_listing_entry_position_run_id ON ferrule_listing USING btree (entry, "position", run_id);
CREATE INDEX ferrule_listing_entry_state_position_run_id ON ferrule_listing USING btree (entry, state, "position", run_id);
CREATE INDEX ferrule_run_blobs_digest ON ferrule_run_blobs USING btree (digest);
CREATE INDEX ferrule_runs_unlisted ON ferrule_runs USING btree (run_id) WHERE (listed = 0);
