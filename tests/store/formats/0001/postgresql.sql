SELECT pg_catalog.set_config('search_path', '', false);
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.approvals (
    id text NOT NULL,
    workspace text NOT NULL,
    actor text NOT NULL,
    key text,
    tool text NOT NULL,
    version_id text NOT NULL,
    mode text NOT NULL,
    state text NOT NULL,
    request_digest text NOT NULL,
    action_digest text NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    notified_at bigint,
    decided_at bigint,
    decided_by text,
    reason text,
    call_id text,
    process text,
    status integer,
    request text,
    arguments text,
    outgoing text,
    reply bytea
);
CREATE TABLE public.checkpoints (
    id text NOT NULL,
    at bigint NOT NULL,
    envelope text NOT NULL
);
CREATE TABLE public.chunks (
    blob_id text NOT NULL,
    number integer NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE public.connections (
    workspace text NOT NULL,
    name text NOT NULL,
    definition text NOT NULL,
    sealed_credential bytea,
    updated_at bigint NOT NULL
);
CREATE TABLE public.dependencies (
    workspace text NOT NULL,
    name text NOT NULL,
    state text NOT NULL,
    wanted_by text NOT NULL,
    tool text NOT NULL,
    updated_at bigint NOT NULL
);
CREATE TABLE public.edges (
    child text NOT NULL,
    parent text NOT NULL
);
CREATE TABLE public.entries (
    id text NOT NULL,
    chain text NOT NULL,
    "position" bigint NOT NULL,
    hash text NOT NULL,
    at bigint NOT NULL,
    kind text NOT NULL,
    workspace text NOT NULL,
    actor text NOT NULL,
    tool text,
    version_id text,
    outcome text NOT NULL,
    duration_us bigint NOT NULL,
    labels text NOT NULL,
    detail text NOT NULL,
    payload_digest text NOT NULL,
    report bytea,
    arguments bytea,
    result bytea
);
CREATE TABLE public.files (
    id text NOT NULL,
    workspace text NOT NULL,
    kind text NOT NULL,
    path text NOT NULL,
    digest text NOT NULL,
    size bigint NOT NULL,
    blob_id text,
    author text NOT NULL,
    created_at bigint NOT NULL,
    labels text NOT NULL,
    version_id text,
    read_by_compile boolean NOT NULL
);
CREATE TABLE public.first_authors (
    workspace text NOT NULL,
    digest text NOT NULL,
    authored_by text NOT NULL
);
CREATE TABLE public.grants (
    workspace text NOT NULL,
    connection text NOT NULL,
    grantee text NOT NULL,
    writes boolean NOT NULL,
    granted_by text NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE public.install (
    id integer NOT NULL,
    epoch bigint NOT NULL,
    sealed_key bytea
);
CREATE TABLE public.marks (
    workspace text NOT NULL,
    node_id text NOT NULL,
    at bigint NOT NULL,
    actor text NOT NULL,
    reason text NOT NULL
);
CREATE TABLE public.packages (
    workspace text NOT NULL,
    name text NOT NULL,
    owner text NOT NULL,
    enabled boolean NOT NULL,
    manifest text NOT NULL,
    skills text NOT NULL,
    sealed_settings bytea,
    updated_at bigint NOT NULL
);
CREATE TABLE public.reviews (
    workspace text NOT NULL,
    digest text NOT NULL,
    endorsed_by text,
    quarantine_reason text,
    violations integer NOT NULL,
    updated_at bigint NOT NULL
);
CREATE TABLE public.schedules (
    workspace text NOT NULL,
    tool text NOT NULL,
    package text NOT NULL,
    every_seconds integer NOT NULL,
    arguments text NOT NULL,
    due_at bigint NOT NULL,
    last_call_id text
);
CREATE TABLE public.sign_ins (
    secret_digest text NOT NULL,
    token_id text NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.slots (
    workspace text NOT NULL,
    tool text NOT NULL,
    parameter text NOT NULL,
    rule text NOT NULL
);
CREATE TABLE public.tallied (
    id integer NOT NULL,
    revision bigint NOT NULL,
    positions text NOT NULL
);
CREATE TABLE public.tallies (
    workspace text NOT NULL,
    minutes integer NOT NULL,
    start bigint NOT NULL,
    counts text NOT NULL
);
CREATE TABLE public.tokens (
    id text NOT NULL,
    secret_digest text NOT NULL,
    workspace text NOT NULL,
    role text NOT NULL,
    name text NOT NULL,
    created_at bigint NOT NULL,
    expires_at bigint,
    revoked_at bigint,
    opened_by text,
    bind text
);
CREATE TABLE public.tools (
    id text NOT NULL,
    workspace text NOT NULL,
    session text NOT NULL,
    name text NOT NULL,
    owner text NOT NULL,
    version_id text NOT NULL,
    retired boolean NOT NULL,
    flagged boolean NOT NULL,
    pinned boolean NOT NULL,
    package text,
    updated_at bigint NOT NULL
);
CREATE TABLE public.versions (
    id text NOT NULL,
    tool_id text NOT NULL,
    number integer NOT NULL,
    workspace text NOT NULL,
    digest text NOT NULL,
    author text NOT NULL,
    authored_by text NOT NULL,
    created_at bigint NOT NULL,
    people_only boolean NOT NULL,
    contract text NOT NULL,
    build text NOT NULL
);
INSERT INTO public.alembic_version VALUES ('0001');
INSERT INTO public.approvals VALUES ('apr_06641520908aee3abcbd9c0855e81ae197', 'default', 'agent:agent', 'pending', 'send', 'ver_06641520835b91637d1850a981072e499c', 'write', 'pending', 'sha256:e693f527385bdecf1789f6ec38227dca66b7e7ebfd1a9c7fe53f05820614ecf1', 'sha256:41c7a533b0e6f38ef36f331910dd38c478dc9bd079ec2993a2b0344c73291943', 1798891763698, 4952491763698, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"arguments":{"to":"ada@example.com","body":"pending"},"refs":{},"fluid":[],"only_reference":false,"dry_run":false}', '[{"name":"to","value":"ada@example.com","labels":["fluid"],"origin":"agent:agent","static":true},{"name":"body","value":"pending","labels":["fluid"],"origin":"agent:agent","static":false}]', NULL, NULL);
INSERT INTO public.approvals VALUES ('apr_0664152090f8abd305fdc34f814ac32f30', 'default', 'agent:agent', 'approved', 'send', 'ver_06641520835b91637d1850a981072e499c', 'write', 'approved', 'sha256:3fb7f3bce0a6905393fe9e4bb7266706809bcb26fd1c401fb6278e745724faf2', 'sha256:911e1578c0b5ad40b0bcf91aa55c19a4d61cecaa5fd7c6e0a94d9533fa7e614e', 1798891763726, 4952491763726, NULL, 1798891763760, 'admin:admin', '"approved"', NULL, NULL, NULL, '{"arguments":{"to":"ada@example.com","body":"approved"},"refs":{},"fluid":[],"only_reference":false,"dry_run":false}', '[{"name":"to","value":"ada@example.com","labels":["fluid"],"origin":"agent:agent","static":true},{"name":"body","value":"approved","labels":["fluid"],"origin":"agent:agent","static":false}]', NULL, NULL);
INSERT INTO public.approvals VALUES ('apr_0664152091cb044ca037d8cf08e70d70a3', 'default', 'agent:agent', 'denied', 'send', 'ver_06641520835b91637d1850a981072e499c', 'write', 'denied', 'sha256:0bd4ba0b739b81ba22ec3322464043a7768122e5d7f4de5d9a110cd738cf1a76', 'sha256:90437357398053038ebca5c308d0d4fc517698b237f8e09e93f8ef6772f6c4df', 1798891763780, 4952491763780, NULL, 1798891763805, 'admin:admin', '"denied"', NULL, NULL, NULL, '{"arguments":{"to":"ada@example.com","body":"denied"},"refs":{},"fluid":[],"only_reference":false,"dry_run":false}', '[{"name":"to","value":"ada@example.com","labels":["fluid"],"origin":"agent:agent","static":true},{"name":"body","value":"denied","labels":["fluid"],"origin":"agent:agent","static":false}]', NULL, NULL);
INSERT INTO public.approvals VALUES ('apr_066415209560b95e17e214ae1ee0ba3c49', 'default', 'agent:agent', 'request', 'use', 'ver_066415208d1321f934d643f0daad210dd7', 'write', 'pending', 'sha256:5e3f9fd1eb96944a2e6889ec9ff13dc39d5c3ab378a24a3d2f5577c339a57dcd', 'sha256:edb73eb1bfdf05448d2c3c5594e9ffcb51b133308a9740b406f9af137e727e5b', 1798891764015, 4952491764015, NULL, NULL, NULL, NULL, NULL, NULL, NULL, '{"arguments":{"text":"héllo"},"refs":{},"fluid":[],"only_reference":false,"dry_run":false}', '[{"name":"to","value":"zoe@example.com","labels":[],"origin":"admin","static":true},{"name":"text","value":"héllo","labels":["fluid"],"origin":"agent:agent","static":false}]', '{"connection":"helpdesk","method":"POST","url":"http://127.0.0.1:18457/v1/tickets/7/replies","headers":{"accept":"*/*","content-type":"application/json","user-agent":"a","idempotency-key":"4d563f3e493ef7fd73b67a4d0374b011"},"targets":{"to":["zoe@example.com"],"cc":[]},"body":"{\"to\": \"zoe@example.com\", \"text\": \"h\\u00e9llo\"}"}', NULL);
INSERT INTO public.approvals VALUES ('apr_06641520927f64be97d6a12ca262550925', 'default', 'agent:agent', 'done', 'send', 'ver_06641520835b91637d1850a981072e499c', 'write', 'done', 'sha256:7bca4bf92cb11268cc7d565e5ec946915cdc4c141fa0b54c3772b6c22853bead', 'sha256:570c2c4ebe78da9c5c3a067e51d4cf7c1d84c6ee3866305213603f768563a656', 1798891763826, 1798891974044, NULL, 1798891763852, 'admin:admin', '"done"', 'call_0664152095ce4b949db3e483a05676100c', '5593534321064671183', 200, '{"arguments":{"to":"ada@example.com","body":"done"},"refs":{},"fluid":[],"only_reference":false,"dry_run":false}', '[{"name":"to","value":"ada@example.com","labels":["fluid"],"origin":"agent:agent","static":true},{"name":"body","value":"done","labels":["fluid"],"origin":"agent:agent","static":false}]', NULL, '\x7b226f6b223a747275652c22746f6f6c5f6e616d65223a2273656e64222c22726573756c74223a2273656e7420746f20616461406578616d706c652e636f6d222c2263616c6c5f6964223a2263616c6c5f30363634313532303935636534623934396462336534383361303536373631303063222c2270726f76656e616e6365223a7b2276616c75655f6964223a2276616c5f30363634313532303935636534623934396462336534383361303536373631303063222c227461696e746564223a747275652c226c6162656c73223a5b22666c756964225d7d7d');
INSERT INTO public.checkpoints VALUES ('chk_06641520a4e4f623ac53207051ae23bc42', 1798891765027, '{"payload":"eyJhdCI6MTc5ODg5MTc2NTAyNywiaGVhZHMiOnsiY2hhaW5fMDY2NDE1MjA3N2ZkYmNhNzY5MWYyNjJkODlmNGVjZmI1OSI6WzM3LCI2YTljNTFhZGQ2N2Y4ZDNkZmRmZjkwNjYxMTc4MzNkODY2NmM1YjE4MGMyODRjMmFiYTU3OGY2ZTdiMTEwMmQ0Il0sImNoYWluXzA2NjQxNTIwNzhiNTkzYmFiN2U0NzQ0OTM5Mzc4NGM4NGUiOls1LCJhYzgwOWJkNWM4ODRiNDgyMDRmNDAwYjkyYWQ1NTcwODYwMTY5MDRmYjBmZDJiY2FjNGJjZTZiYWFkZWIwZTUxIl19fQ==","payloadType":"application/vnd.toolcell.checkpoint+json","signatures":[{"keyid":"a1774799135f93d95c22a3d7eac82cffb5152b082693b8a1e5ded8ca4fb2a401","sig":"nih5t4rtosNeNKVJpE8eSLrmn6ucB5LFbchl72RpfqY+EXNBTI1fvflpn1G0dUerRwj+63fjDzPTbDz+nRUVBg=="}]}');
INSERT INTO public.chunks VALUES ('sha256:5273432262abccd9cdd5f69eb2e5236c3f9dec12e10e984269636ec29bdabac6', 0, '\x0a66726f6d206461746574696d6520696d706f727420646174652c2074696d6564656c74610a66726f6d20706174686c696220696d706f727420506174680a66726f6d20707964616e74696320696d706f727420426173654d6f64656c0a66726f6d205f726174657320696d706f727420726174650a0a636c617373204f7264657228426173654d6f64656c293a0a20202020736b753a207374720a20202020636f756e743a20696e74203d20310a0a64656620747275737465645f71756f7465286f726465723a204f726465722c206461793a20646174652c2073686565743a205061746829202d3e20646963743a0a20202020746f74616c203d206f726465722e636f756e74202a2072617465286f726465722e736b7529202b20696e742873686565742e726561645f746578742829290a2020202072657475726e207b22746f74616c223a20746f74616c2c2022647565223a20646179202b2074696d6564656c746128646179733d3330297d0a');
INSERT INTO public.chunks VALUES ('sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785', 0, '\x696d706f7274206a736f6e2c20706174686c69620a646566207261746528736b75293a0a2020202072657475726e206a736f6e2e6c6f6164732828706174686c69622e50617468285f5f66696c655f5f292e706172656e74202f202272617465732e6a736f6e22292e726561645f746578742829295b736b755d0a');
INSERT INTO public.chunks VALUES ('sha256:edebf31b0b4858aa66f19612404589b056413db03c87ff4dc844d6bd348739c7', 0, '\x7b2261223a20377d');
INSERT INTO public.chunks VALUES ('sha256:cb6bca38dceac0273ce25b25fcf2b2c6d620369296f347b66c44753677397f0b', 0, '\x0a66726f6d206461746574696d6520696d706f727420646174652c2074696d6564656c74610a66726f6d20706174686c696220696d706f727420506174680a66726f6d20707964616e74696320696d706f727420426173654d6f64656c0a66726f6d205f726174657320696d706f727420726174650a0a636c617373204f7264657228426173654d6f64656c293a0a20202020736b753a207374720a20202020636f756e743a20696e74203d20310a0a6465662071756f7465286f726465723a204f726465722c206461793a20646174652c2073686565743a205061746829202d3e20646963743a0a20202020746f74616c203d206f726465722e636f756e74202a2072617465286f726465722e736b7529202b20696e742873686565742e726561645f746578742829290a2020202072657475726e207b22746f74616c223a20746f74616c2c2022647565223a20646179202b2074696d6564656c746128646179733d3330297d0a');
INSERT INTO public.chunks VALUES ('sha256:1e692f0b942cd3d06db032f148befe21a2300ff6e55f4349f9f528e4a4e92f7e', 0, '\x0a646566207265706f72742871756f74653a206469637429202d3e207374723a0a2020202077697468206f70656e28227265706f72742e747874222c20227722292061732066696c653a0a202020202020202066696c652e7772697465286622546f74616c3a207b71756f74655b27746f74616c275d7d22290a2020202072657475726e20227a6f65406578616d706c652e636f6d220a');
INSERT INTO public.chunks VALUES ('sha256:17deee4c14bb4a6011c529c42385a0240b2b6606c1e7ed9eae5014accfbeb591', 0, '\x0a696d706f72742075726c6c69622e726571756573740a6465662073656e6428746f3a207374722c20626f64793a2073747229202d3e207374723a0a2020202072657175657374203d2075726c6c69622e726571756573742e526571756573742822687474703a2f2f3132372e302e302e313a31383435372f76312f6f7574626f78222c20626f64792e656e636f64652829290a2020202075726c6c69622e726571756573742e6275696c645f6f70656e65722875726c6c69622e726571756573742e50726f787948616e646c6572287b7d29292e6f70656e2872657175657374290a2020202072657475726e20662273656e7420746f207b746f7d220a');
INSERT INTO public.chunks VALUES ('sha256:1c4af4b3559b5ef9bc263e42879c488f1b5c8feb093f98f83a67ba14aaa47f0a', 0, '\x646566206b6e6f636b287068726173653a2073747229202d3e20626f6f6c3a0a2020202072657475726e207068726173655b3a3a2d315d203d3d2027656d61736573206e65706f270a');
INSERT INTO public.chunks VALUES ('sha256:b73150ba1cb063bd324a86962a718cd638242d481586a7533259041aa33ad0c1', 0, '\x696d706f72742072657175657374730a415049203d2027687474703a2f2f3132372e302e302e313a31383435372f7631270a6465662075736528746f3a207374722c20746578743a20737472293a0a2020202072657175657374732e67657428415049202b20222f7469636b6574732f3722290a2020202073656e74203d207b22746f223a20746f2c202274657874223a20746578747d0a2020202072657475726e2072657175657374732e706f737428415049202b20222f7469636b6574732f372f7265706c696573222c206a736f6e3d73656e742c20686561646572733d7b22557365722d4167656e74223a202261227d292e6a736f6e28290a');
INSERT INTO public.chunks VALUES ('blob_066415208e2ad4703492a7580fea85a551', 0, '\x313030');
INSERT INTO public.chunks VALUES ('blob_066415208edbb7c5cd45d6e28a71e8a2d5', 0, '\x546f74616c3a20313134');
INSERT INTO public.chunks VALUES ('blob_066415208f3795932de2008eeddc41369f', 0, '\x546f74616c3a2031');
INSERT INTO public.connections VALUES ('default', 'helpdesk', '{"base_url":"http://127.0.0.1:18457/v1","description":"","allow_private":true,"reads":["GET /**","HEAD /**"],"writes":[{"route":"POST /tickets/{ticket}/replies","targets":["to","cc?"],"allow":{}}],"headers":[]}', '\x67414141414142724f4f6a7a30633232695036342d684f78454834765133696d65487a4a6a71495778616172646a464d325339305f6a685f5f75702d5751414351525a5a4143786e4c4566587764586648446a6866674a704f5830506961656c667556626463477a613673415733774b6e5f41734c635230414373785767525f6b6c553959787446554939495861696f465958567a6869734f42592d6f68555a584b67424a4742716f4a5f4f66543055683248416b554739482d3538666f4b6e624b3348736547594332335a7076445952315651744636594a45316532334b5064673d3d', 1798891763510);
INSERT INTO public.edges VALUES ('file_066415207abe04e594a2e25ae8330db5cf', 'file_066415207abddeb971def24c4674f1437a');
INSERT INTO public.edges VALUES ('file_066415207abe04e594a2e25ae8330db5cf', 'file_066415207abdf5c4d2e9f39a883247612b');
INSERT INTO public.edges VALUES ('ver_066415207d500af3d7e83019aa56776791', 'file_066415207abe04e594a2e25ae8330db5cf');
INSERT INTO public.edges VALUES ('file_066415207db513e49b0a958566679a7c52', 'file_066415207db4e4f013ef10790a3a3444e3');
INSERT INTO public.edges VALUES ('ver_0664152081dd5accbfefbc78d4463fd81c', 'file_066415207db513e49b0a958566679a7c52');
INSERT INTO public.edges VALUES ('ver_066415208290e3858dcf51f4a86884f1c2', 'file_06641520822127ddf530e0cc6b4a371ab7');
INSERT INTO public.edges VALUES ('ver_06641520835b91637d1850a981072e499c', 'file_06641520830e9780914eb60c2476a109d8');
INSERT INTO public.edges VALUES ('ver_06641520842db35021f38b56d6bd0b7108', 'file_0664152083da1567f10c8e6fac425d3951');
INSERT INTO public.edges VALUES ('ver_066415208d1321f934d643f0daad210dd7', 'file_0664152085605088bee88b0df0c0323880');
INSERT INTO public.edges VALUES ('call_066415208e592df3aadce27c2e423bcff4', 'file_066415208e317afc39af536b8a68302549');
INSERT INTO public.edges VALUES ('call_066415208e592df3aadce27c2e423bcff4', 'file_066415207db4e4f013ef10790a3a3444e3');
INSERT INTO public.edges VALUES ('call_066415208e592df3aadce27c2e423bcff4', 'file_066415207db50117ab1ccb949471f5603f');
INSERT INTO public.edges VALUES ('file_066415208eec2e21403e935026ed503804', 'call_066415208ebe67e5b1b7df31598adfc0a3');
INSERT INTO public.edges VALUES ('call_066415208ebe67e5b1b7df31598adfc0a3', 'val_066415208e592df3aadce27c2e423bcff4');
INSERT INTO public.edges VALUES ('file_066415208f4464bded0dc4270ed1c1d57e', 'call_066415208f1b678f5ff03f2fee45401442');
INSERT INTO public.edges VALUES ('val_066415208f8c5b30d96008593d28e0167c', 'val_066415208f1b678f5ff03f2fee45401442');
INSERT INTO public.edges VALUES ('val_06641520901a2855c38ce9ae3954c396b2', 'val_066415208f1b678f5ff03f2fee45401442');
INSERT INTO public.entries VALUES ('rec_0664152078be6fd5c42f989610e3c369cf', 'chain_0664152078b593bab7e47449393784c84e', 1, '88a9636bbafc3c9801597061f702f8ebf8d6f7bb72c64b1cfc1e7a1ec9519849', 1798891762138, 'token', 'default', 'local:operator', NULL, NULL, 'ok', 0, '', '{"token":"tok_0664152078b96e301782f4e80894d9f1ff","role":"agent","name":"agent","binds":[]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152078d08a6ee65441495c1a2a7dc7', 'chain_0664152078b593bab7e47449393784c84e', 2, '6d1f7b31211c558b5b32965a5a3572dfc1751f1433c16e60e98625b8648455be', 1798891762143, 'token', 'default', 'local:operator', NULL, NULL, 'ok', 0, '', '{"token":"tok_0664152078cc9449331a017603fba43bd0","role":"host","name":"host","binds":[]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152078dd3b88b8cb375526592114b1', 'chain_0664152078b593bab7e47449393784c84e', 3, '89b27c0d87776adb0408245f144f554d388fb73b1513dda913cb206f28913812', 1798891762146, 'token', 'default', 'local:operator', NULL, NULL, 'ok', 0, '', '{"token":"tok_0664152078dbb250a31b85aac1da031bc8","role":"human","name":"human","binds":[]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152078ed2cce28b9f5d0a98f41d628', 'chain_0664152078b593bab7e47449393784c84e', 4, 'ea003f17778d24d697ca7598978d0509f53c32df98074153bfe148e84b471d59', 1798891762150, 'token', 'default', 'local:operator', NULL, NULL, 'ok', 0, '', '{"token":"tok_0664152078ebd07e4c8a054d06b4a21da8","role":"admin","name":"admin","binds":[]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_06641520799161a71c125aa07942b13f85', 'chain_0664152077fdbca7691f262d89f4ecfb59', 1, '7ff9eb92cb068482713278619a30db8140431f43efb3239c9b0dfba96f2b42e1', 1798891762192, 'session', 'default', 'host:host', NULL, NULL, 'ok', 0, '', '{"token":"ses_06641520798dbba67f9aba050a59756dea","role":"agent","name":"host:host","binds":["send.to"]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152079a7fc2aa2c4ac505fb88188df', 'chain_0664152078b593bab7e47449393784c84e', 5, 'ac809bd5c884b48204f400b92ad557086016904fb0fd2bcac4bce6baadeb0e51', 1798891762198, 'token', 'default', 'local:operator', NULL, NULL, 'ok', 0, '', '{"token":"tok_0664152079a4d29053a91fb05ab8b2272b","role":"agent","name":"revoked","binds":[]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415207a89dad48ebb07663c214b026f', 'chain_0664152077fdbca7691f262d89f4ecfb59', 2, 'facfb5f42a5957a60d3107571654917eed21dadfc8dd8bb66eecafb177a9a671', 1798891762256, 'revoke', 'default', 'admin:admin', NULL, NULL, 'ok', 0, '', '{"token":"tok_0664152079a4d29053a91fb05ab8b2272b"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415207acced5ec276e9d2751fec25d5', 'chain_0664152077fdbca7691f262d89f4ecfb59', 3, 'ff20758c122265b7bbf8221aa75722d96fec67fabbfd74ac0f2a3c6a89899b6a', 1798891762458, 'submit', 'default', 'human:human', 'trusted_quote', 'ver_066415207d500af3d7e83019aa56776791', 'ok', 164107, '', '{"authored_by":"human","digest":"sha256:3deb5a6181344341fd31b165b7dc32b94431acb6e684a14612092e5d22d0f0bc","files":{"trusted_quote.py":"sha256:5273432262abccd9cdd5f69eb2e5236c3f9dec12e10e984269636ec29bdabac6","_rates.py":"sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785","rates.json":"sha256:edebf31b0b4858aa66f19612404589b056413db03c87ff4dc844d6bd348739c7"}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415207dd36721a2dae375e54e5f809b', 'chain_0664152077fdbca7691f262d89f4ecfb59', 4, '86ba9dd6f50cc34a05b880ea1988a397fd889a3736c9daacdb7e91163ae852ed', 1798891762746, 'submit', 'default', 'agent:agent', 'quote', 'ver_0664152081dd5accbfefbc78d4463fd81c', 'ok', 264632, '', '{"authored_by":"agent","digest":"sha256:a7cca197b1a6503cccf31ab614e5e360db477304e24393eec1c9ce194dfeed85","files":{"quote.py":"sha256:cb6bca38dceac0273ce25b25fcf2b2c6d620369296f347b66c44753677397f0b","_rates.py":"sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785","rates.json":"sha256:edebf31b0b4858aa66f19612404589b056413db03c87ff4dc844d6bd348739c7"}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415208236ed58a405108fb8f346427b', 'chain_0664152077fdbca7691f262d89f4ecfb59', 5, 'efbddde2c2a4a6dc33c83e9e6c2824296426e7ca4cfe454153d637c9341ae6c0', 1798891762789, 'submit', 'default', 'agent:agent', 'report', 'ver_066415208290e3858dcf51f4a86884f1c2', 'ok', 21247, '', '{"authored_by":"agent","digest":"sha256:32b4e97c7ece99b8be179c2e38ece4775ba05a2d70a5cede6b268b0b93379a9a","files":{"report.py":"sha256:1e692f0b942cd3d06db032f148befe21a2300ff6e55f4349f9f528e4a4e92f7e"}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152082ec100a4b34a74d3575d2413b', 'chain_0664152077fdbca7691f262d89f4ecfb59', 6, '69530845a02bb23966c75cd2cfd119ad40768e6646a6fae48123b6c5b10a2e0f', 1798891762805, 'endorse', 'default', 'admin:admin', 'report', 'ver_066415208290e3858dcf51f4a86884f1c2', 'ok', 0, '', '{"digest":"sha256:32b4e97c7ece99b8be179c2e38ece4775ba05a2d70a5cede6b268b0b93379a9a","reason":""}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_06641520831b83e70fa1dc05c7e1e2f0fc', 'chain_0664152077fdbca7691f262d89f4ecfb59', 7, '2e49bedf779bdb5b3b593a0b5581b22dcbe17df21a6b1da4196aaeda5b3d02f7', 1798891762841, 'submit', 'default', 'human:human', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 16488, '', '{"authored_by":"human","digest":"sha256:0d768d0c4b6e1a9550e4db294994748310ed21cc76b1216c41df0bc8a9984ac8","files":{"send.py":"sha256:17deee4c14bb4a6011c529c42385a0240b2b6606c1e7ed9eae5014accfbeb591"}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_06641520839e0838851ff80355c185f1b1', 'chain_0664152077fdbca7691f262d89f4ecfb59', 8, '6b628566fc4bb03cd4a80fb6feccb61409e9f0d5113ea0c154de86c611dca792', 1798891762851, 'slot', 'default', 'admin:admin', 'send', NULL, 'ok', 0, '', '{"parameter":"to","rule":{"allow":["ada@example.com"]}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152083e2e91e09e5fd2510911fd16f', 'chain_0664152077fdbca7691f262d89f4ecfb59', 9, '4d53e9e18bc0f3bf2707c89890eef8283987da1b757746bab7b02ff0c3c08038', 1798891762921, 'submit', 'default', 'human:human', 'shop_knock', 'ver_06641520842db35021f38b56d6bd0b7108', 'ok', 9497, '', '{"authored_by":"human","digest":"sha256:e03efcfd3e2c70c70135a4ae175d0e8806ed5de2b0ae4462a498382a3edf2cd8","files":{"knock.py":"sha256:1c4af4b3559b5ef9bc263e42879c488f1b5c8feb093f98f83a67ba14aaa47f0a"}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152084985496527e154f91034347e5', 'chain_0664152077fdbca7691f262d89f4ecfb59', 10, '00745d6518b8d9ae5587b3a635959a78e99a06e5fb9e396bd88a19b135101c69', 1798891762921, 'package', 'default', 'human:human', NULL, NULL, 'ok', 0, '', '{"package":"shop","change":"push","tools":{"shop_knock":"sha256:e03efcfd3e2c70c70135a4ae175d0e8806ed5de2b0ae4462a498382a3edf2cd8"},"retired":[],"skills":[],"digest":"sha256:eba4ceab0fdd973030d3453d852201e8889dd4e33d9e40a0452aa4e4f2e1165f"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415208514322c263bd8fff9e8fd3d4f', 'chain_0664152077fdbca7691f262d89f4ecfb59', 11, '15571138e5cb589455836f47435235ed569deda285f6e55564ff3fd819129399', 1798891762947, 'package', 'default', 'admin:admin', NULL, NULL, 'ok', 0, '', '{"package":"shop","change":"configure","settings":["phrase"]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415208576f9bdc65e00361784ef0d51', 'chain_0664152077fdbca7691f262d89f4ecfb59', 12, '7b09f29dbda28e8b15b5bb93b3109cf36f83cd07b535de7691094e4a12667956', 1798891763480, 'submit', 'default', 'agent:agent', 'use', 'ver_066415208d1321f934d643f0daad210dd7', 'ok', 501174, '', '{"authored_by":"agent","digest":"sha256:1f4639945ef30a1208070230b927b4801f0f3dabe36736a6a341a37b6d6266ba","files":{"use.py":"sha256:b73150ba1cb063bd324a86962a718cd638242d481586a7533259041aa33ad0c1"}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415208db4bf08ec28a9a037f6e11393', 'chain_0664152077fdbca7691f262d89f4ecfb59', 13, '45672bd23aaa0ff0e13244c4fefd77844272d2ccade39b3f37e85b63387fd9b5', 1798891763512, 'connection', 'default', 'admin:admin', NULL, NULL, 'ok', 0, '', '{"connection":"helpdesk","change":"define","auth":"bearer","base_url":"http://127.0.0.1:18457/v1","description":"","allow_private":true,"reads":["GET /**","HEAD /**"],"writes":[{"route":"POST /tickets/{ticket}/replies","targets":["to","cc?"],"allow":{}}],"headers":[]}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415208de903841cf3b63cf489574684', 'chain_0664152077fdbca7691f262d89f4ecfb59', 14, 'df551cea9d0548fe1cc264ce86e73ece763551b2fbec0e117a25a9584651c658', 1798891763525, 'connection', 'default', 'admin:admin', NULL, NULL, 'ok', 0, '', '{"connection":"helpdesk","change":"grant","grantee":"tool:use","writes":true}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415208e1263a4c653a103fcb33827b0', 'chain_0664152077fdbca7691f262d89f4ecfb59', 15, '9a3da897cdd955dde1337bd64a724d532b94a96163607fc80dfab054a482c7f6', 1798891763536, 'slot', 'default', 'admin:admin', 'use', NULL, 'ok', 0, '', '{"parameter":"to","rule":{"value":"zoe@example.com"}}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415208e31bbc6ec5dbc04554f31a89d', 'chain_0664152077fdbca7691f262d89f4ecfb59', 16, '1ed6bc6be8c13bc9f35969c995a40fe311ee61543cf1fe2e18df76465cbf3bb1', 1798891763544, 'upload', 'default', 'host:host', NULL, NULL, 'ok', 0, '', '{"file":"file_066415208e317afc39af536b8a68302549","digest":"sha256:ad57366865126e55649ecb23ae1d48887544976efea46a48eb5d85a6eeb4d306","size":3}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('call_066415208e592df3aadce27c2e423bcff4', 'chain_0664152077fdbca7691f262d89f4ecfb59', 17, '61fce05a429329ca1f4402d8ec296c201f548dec3974fe09dc92382012a82d07', 1798891763573, 'call', 'default', 'agent:agent', 'quote', 'ver_0664152081dd5accbfefbc78d4463fd81c', 'ok', 16456, 'fluid,unreviewed_code', '{"refs":{"sheet":"file_066415208e317afc39af536b8a68302549"},"parents":["file_066415208e317afc39af536b8a68302549","file_066415207db4e4f013ef10790a3a3444e3","file_066415207db50117ab1ccb949471f5603f"]}', '60e2f4e3d8e9c8735cddaa4282ee382ef63e5404ecb03f8b05413a276b857ecb', NULL, '\x7b226f72646572223a7b22736b75223a2261222c22636f756e74223a327d2c22646179223a22323032342d30332d3031222c227368656574223a2273686565742e747874227d', '\x7b22746f74616c223a3131342c22647565223a22323032342d30332d3331227d');
INSERT INTO public.entries VALUES ('call_066415208ebe67e5b1b7df31598adfc0a3', 'chain_0664152077fdbca7691f262d89f4ecfb59', 18, '44ffc9b64accb3e0a1269aa90b86751e18604ef8790bca6efee80b5b0a380ff2', 1798891763595, 'call', 'default', 'agent:agent', 'report', 'ver_066415208290e3858dcf51f4a86884f1c2', 'ok', 11720, 'fluid,unreviewed_code', '{"refs":{"quote":"val_066415208e592df3aadce27c2e423bcff4"},"outputs":{"file_066415208eec2e21403e935026ed503804":"sha256:182a55c3bec61f949cef7a84ab720b43a27d7247f744b4ef8eaee996c54327b0"},"parents":["val_066415208e592df3aadce27c2e423bcff4"]}', '8412c4152c06c074397700a46a9d02e50b6daad946182d117e6fc5c749e28c1c', NULL, '\x7b2271756f7465223a7b22746f74616c223a3131342c22647565223a22323032342d30332d3331227d7d', '\x227a6f65406578616d706c652e636f6d22');
INSERT INTO public.entries VALUES ('call_066415208f1b678f5ff03f2fee45401442', 'chain_0664152077fdbca7691f262d89f4ecfb59', 19, '98aa7fc6fe423f2afdc19bb7d0d2a7fdcb6f4c88dbdc47cbc78565af3af50bdc', 1798891763617, 'call', 'default', 'host:host', 'report', 'ver_066415208290e3858dcf51f4a86884f1c2', 'ok', 10507, '', '{"outputs":{"file_066415208f4464bded0dc4270ed1c1d57e":"sha256:b7dfe663564beb806dbe36b136ae0559f9727ab799488fbdfd955f4d71edcb9e"}}', 'd0660967ab4ebf5ef8aff044d8ce17aa1eb7c06363a83a0e9a345c791f3d1174', NULL, '\x7b2271756f7465223a7b22746f74616c223a317d7d', '\x227a6f65406578616d706c652e636f6d22');
INSERT INTO public.entries VALUES ('val_066415208f8c5b30d96008593d28e0167c', 'chain_0664152077fdbca7691f262d89f4ecfb59', 20, '3f3b913236c6ee6e614167259a8d8c20cc6719a2ebfab1cb4e48710b44aeac3e', 1798891763633, 'endorse_value', 'default', 'host:host', NULL, NULL, 'ok', 0, '', '{"slot":"send.to","parents":["val_066415208f1b678f5ff03f2fee45401442"]}', '12ea31a560dbeac599b65e2ae5c08215f03819c824ca06d8b08b4b8d074e83a8', NULL, NULL, '\x227a6f65406578616d706c652e636f6d22');
INSERT INTO public.entries VALUES ('rec_066415208ff51bd66c1a24eac42cb5c809', 'chain_0664152077fdbca7691f262d89f4ecfb59', 21, 'e58ca6f1aeb20632db140843f26329686b51e7e4f6f5ff50d53c3bb8064f4245', 1798891763660, 'taint', 'default', 'admin:admin', NULL, NULL, 'ok', 0, '', '{"node":"val_066415208f1b678f5ff03f2fee45401442","reason":""}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('val_06641520901a2855c38ce9ae3954c396b2', 'chain_0664152077fdbca7691f262d89f4ecfb59', 22, '6fdc999c26cc8f8fe27f27677b6acf3831fe3c240e13409e36679afc45b16f9a', 1798891763669, 'endorse_value', 'default', 'host:host', NULL, NULL, 'ok', 0, 'fluid', '{"slot":"send.to","parents":["val_066415208f1b678f5ff03f2fee45401442"]}', '12ea31a560dbeac599b65e2ae5c08215f03819c824ca06d8b08b4b8d074e83a8', NULL, NULL, '\x227a6f65406578616d706c652e636f6d22');
INSERT INTO public.entries VALUES ('rec_066415209094efec32fe07ed03c77328b0', 'chain_0664152077fdbca7691f262d89f4ecfb59', 23, 'c722832a6ff06a7625289023a6b6903ef1ace65e6c3ad434c3497c868ea7a38a', 1798891763706, 'approval', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"approval":"apr_06641520908aee3abcbd9c0855e81ae197","state":"pending","action":"sha256:41c7a533b0e6f38ef36f331910dd38c478dc9bd079ec2993a2b0344c73291943","digest":"sha256:0d768d0c4b6e1a9550e4db294994748310ed21cc76b1216c41df0bc8a9984ac8"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('call_0664152090852254c105a5044b1e4b8d9e', 'chain_0664152077fdbca7691f262d89f4ecfb59', 24, 'a3f4a7e47491877652dd95444824e1ffe485d51b05d138d5f5ccb8c1f273c40a', 1798891763712, 'call', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'approval_required', 14669, 'fluid', '{}', 'cd894eed0468850e168e6ed555190d182ba911c9c2028ff10195c775c2ffbc72', '\x7b226572726f72223a7b22636f6465223a22617070726f76616c5f7265717569726564222c226d657373616765223a22546869732077726974652063616c6c20776169747320666f7220617070726f76616c2e204f6e636520697420697320617070726f7665642c2073656e64207468652073616d6520726571756573742077697468207468652073616d65206b65792c206f7220726573756d652069742062792074686520617070726f76616c27732069642e222c22726574727961626c65223a66616c73652c2264657461696c73223a7b22617070726f76616c5f6964223a226170725f30363634313532303930386165653361626362643963303835356538316165313937227d7d7d', '\x7b22746f223a22616461406578616d706c652e636f6d222c22626f6479223a2270656e64696e67227d', NULL);
INSERT INTO public.entries VALUES ('rec_0664152090fbf2e92fb461ddbc9a7eae91', 'chain_0664152077fdbca7691f262d89f4ecfb59', 25, '38d3f8b7e6c1f442f8610a762453a4e7a038eb707989e671368e7fc9bd5f2ecd', 1798891763728, 'approval', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"approval":"apr_0664152090f8abd305fdc34f814ac32f30","state":"pending","action":"sha256:911e1578c0b5ad40b0bcf91aa55c19a4d61cecaa5fd7c6e0a94d9533fa7e614e","digest":"sha256:0d768d0c4b6e1a9550e4db294994748310ed21cc76b1216c41df0bc8a9984ac8"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('call_0664152090f06e6b0e9b3093176a25863e', 'chain_0664152077fdbca7691f262d89f4ecfb59', 26, 'f018c2d5d081281b86e3407fac021a892d7cfab7d4cdb294c96d1f8c6b51a16c', 1798891763732, 'call', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'approval_required', 8030, 'fluid', '{}', '797d9dcba95a3c333ef0a4aefed8db983cccbe0ef21b91f0659fec61de227c29', '\x7b226572726f72223a7b22636f6465223a22617070726f76616c5f7265717569726564222c226d657373616765223a22546869732077726974652063616c6c20776169747320666f7220617070726f76616c2e204f6e636520697420697320617070726f7665642c2073656e64207468652073616d6520726571756573742077697468207468652073616d65206b65792c206f7220726573756d652069742062792074686520617070726f76616c27732069642e222c22726574727961626c65223a66616c73652c2264657461696c73223a7b22617070726f76616c5f6964223a226170725f30363634313532303930663861626433303566646333346638313461633332663330227d7d7d', '\x7b22746f223a22616461406578616d706c652e636f6d222c22626f6479223a22617070726f766564227d', NULL);
INSERT INTO public.entries VALUES ('rec_066415209180748aa3bf59168e79c845c8', 'chain_0664152077fdbca7691f262d89f4ecfb59', 27, 'a754c70b55191bd819c12193a08879c00132bfabaa6d5efe9e961f35d35c790e', 1798891763761, 'approval', 'default', 'admin:admin', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"state":"approved","reason":"approved","approval":"apr_0664152090f8abd305fdc34f814ac32f30","action":"sha256:911e1578c0b5ad40b0bcf91aa55c19a4d61cecaa5fd7c6e0a94d9533fa7e614e"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152091cdfe002110ad6da4c1c07071', 'chain_0664152077fdbca7691f262d89f4ecfb59', 28, '08efc9ad2ed875d08638aa01037900f9d25c4e3207d46bafaf5010fb3d33cbeb', 1798891763783, 'approval', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"approval":"apr_0664152091cb044ca037d8cf08e70d70a3","state":"pending","action":"sha256:90437357398053038ebca5c308d0d4fc517698b237f8e09e93f8ef6772f6c4df","digest":"sha256:0d768d0c4b6e1a9550e4db294994748310ed21cc76b1216c41df0bc8a9984ac8"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('call_0664152091c526a292a4b1d4186baad2ab', 'chain_0664152077fdbca7691f262d89f4ecfb59', 29, '7207ac950ff64febd51cfa44cdee130e8300351c3cb0e7ded0de699e05c1a4c2', 1798891763788, 'call', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'approval_required', 8614, 'fluid', '{}', 'c17a5b8e7e22e8afdc682af2e41d6be64403ac5d6f636f3f8d2b52e3b377e176', '\x7b226572726f72223a7b22636f6465223a22617070726f76616c5f7265717569726564222c226d657373616765223a22546869732077726974652063616c6c20776169747320666f7220617070726f76616c2e204f6e636520697420697320617070726f7665642c2073656e64207468652073616d6520726571756573742077697468207468652073616d65206b65792c206f7220726573756d652069742062792074686520617070726f76616c27732069642e222c22726574727961626c65223a66616c73652c2264657461696c73223a7b22617070726f76616c5f6964223a226170725f30363634313532303931636230343463613033376438636630386537306437306133227d7d7d', '\x7b22746f223a22616461406578616d706c652e636f6d222c22626f6479223a2264656e696564227d', NULL);
INSERT INTO public.entries VALUES ('rec_066415209239a39365dd0726437e91e93d', 'chain_0664152077fdbca7691f262d89f4ecfb59', 30, '8e1a0ea6fc2b1c70a40231dc7df0fab56af93c611b686f6a6b1c767912dfc4bb', 1798891763808, 'approval', 'default', 'admin:admin', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"state":"denied","reason":"denied","approval":"apr_0664152091cb044ca037d8cf08e70d70a3","action":"sha256:90437357398053038ebca5c308d0d4fc517698b237f8e09e93f8ef6772f6c4df"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415209292a4391bb18fb554938fd4e8', 'chain_0664152077fdbca7691f262d89f4ecfb59', 31, '8c6ea49ad8038d953eedf7a5fc80259470fd3965941eb583b139053bf148a674', 1798891763832, 'approval', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"approval":"apr_06641520927f64be97d6a12ca262550925","state":"pending","action":"sha256:570c2c4ebe78da9c5c3a067e51d4cf7c1d84c6ee3866305213603f768563a656","digest":"sha256:0d768d0c4b6e1a9550e4db294994748310ed21cc76b1216c41df0bc8a9984ac8"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('call_066415209370e22f16c81b000813b2953d', 'chain_0664152077fdbca7691f262d89f4ecfb59', 35, '4800ddd48050f0faabeb92f6ddc48f66d925f6274e23076fab87ad5bedca09ef', 1798891764024, 'call', 'default', 'agent:agent', 'use', 'ver_066415208d1321f934d643f0daad210dd7', 'approval_required', 135884, 'fluid,unreviewed_code', '{"requests":[{"connection":"helpdesk","method":"GET","path":"/v1/tickets/7","status":200,"request_digest":"sha256:a0b5d6052b55271692e9908e5c96d4ed84bdc744f79ea252c6b32744e1becb2b","response_digest":"sha256:040bf2f65c2b56bc9818d3fa1916b66e738e22725f1309e0832779cd27ea2e31"}]}', 'd146b3e7cc30dca447d2e6f75d290dfdf39255bedf70f60fe67491744f465c63', '\x7b226572726f72223a7b22636f6465223a22617070726f76616c5f7265717569726564222c226d657373616765223a22546869732077726974652063616c6c20776169747320666f7220617070726f76616c2e204f6e636520697420697320617070726f7665642c2073656e64207468652073616d6520726571756573742077697468207468652073616d65206b65792c206f7220726573756d652069742062792074686520617070726f76616c27732069642e222c22726574727961626c65223a66616c73652c2264657461696c73223a7b22617070726f76616c5f6964223a226170725f30363634313532303935363062393565313765323134616531656530626133633439227d7d7d', '\x7b2274657874223a2268c3a96c6c6f222c22746f223a227a6f65406578616d706c652e636f6d227d', NULL);
INSERT INTO public.entries VALUES ('call_0664152095ce4b949db3e483a05676100c', 'chain_0664152077fdbca7691f262d89f4ecfb59', 37, '6a9c51add67f8d3dfdff9066117833d8666c5b180c284c2aba578f6e7b1102d4', 1798891764063, 'call', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 16886, 'fluid', '{"approval":"apr_06641520927f64be97d6a12ca262550925"}', '5bab7c6540631b0190deb6cadf275c9c4b4dfb3cb3d89611f6808695906d0c09', NULL, '\x7b22746f223a22616461406578616d706c652e636f6d222c22626f6479223a22646f6e65227d', '\x2273656e7420746f20616461406578616d706c652e636f6d22');
INSERT INTO public.entries VALUES ('call_06641520927ba23c7cc0b48c57c6ff4187', 'chain_0664152077fdbca7691f262d89f4ecfb59', 32, 'f7d2af56751c285b6e8573e286c54cc4feb9ccf922103e80196155a84533f2b7', 1798891763839, 'call', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'approval_required', 9288, 'fluid', '{}', '5458125f23b2de968103567a40a0eb6273e9d8dd2071375b9c2f0377c196c2dd', '\x7b226572726f72223a7b22636f6465223a22617070726f76616c5f7265717569726564222c226d657373616765223a22546869732077726974652063616c6c20776169747320666f7220617070726f76616c2e204f6e636520697420697320617070726f7665642c2073656e64207468652073616d6520726571756573742077697468207468652073616d65206b65792c206f7220726573756d652069742062792074686520617070726f76616c27732069642e222c22726574727961626c65223a66616c73652c2264657461696c73223a7b22617070726f76616c5f6964223a226170725f30363634313532303932376636346265393764366131326361323632353530393235227d7d7d', '\x7b22746f223a22616461406578616d706c652e636f6d222c22626f6479223a22646f6e65227d', NULL);
INSERT INTO public.entries VALUES ('rec_0664152092e9926b1e7eeb9aed9a9f27f4', 'chain_0664152077fdbca7691f262d89f4ecfb59', 33, 'b6ac686f6ced1da8f37be0e39eea60ae9e3caa6383aafc4155118fc1af1e3944', 1798891763853, 'approval', 'default', 'admin:admin', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"state":"approved","reason":"done","approval":"apr_06641520927f64be97d6a12ca262550925","action":"sha256:570c2c4ebe78da9c5c3a067e51d4cf7c1d84c6ee3866305213603f768563a656"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_066415209564f839fa5aaca8031c85235b', 'chain_0664152077fdbca7691f262d89f4ecfb59', 34, '94d299575ef4521f44235fd78466bd2f897970cddf5e3d1541d3455333358567', 1798891764016, 'approval', 'default', 'agent:agent', 'use', 'ver_066415208d1321f934d643f0daad210dd7', 'ok', 0, '', '{"approval":"apr_066415209560b95e17e214ae1ee0ba3c49","state":"pending","action":"sha256:edb73eb1bfdf05448d2c3c5594e9ffcb51b133308a9740b406f9af137e727e5b","digest":"sha256:1f4639945ef30a1208070230b927b4801f0f3dabe36736a6a341a37b6d6266ba"}', '', NULL, NULL, NULL);
INSERT INTO public.entries VALUES ('rec_0664152095d52d7f8f5d27fcd1f9d783c7', 'chain_0664152077fdbca7691f262d89f4ecfb59', 36, '1409be9165338f19b5fe88306c6b1d5330f42a67e964a055bf9a6e71ea53278d', 1798891764045, 'intent', 'default', 'agent:agent', 'send', 'ver_06641520835b91637d1850a981072e499c', 'ok', 0, '', '{"approval":"apr_06641520927f64be97d6a12ca262550925","call":"call_0664152095ce4b949db3e483a05676100c","action":"sha256:570c2c4ebe78da9c5c3a067e51d4cf7c1d84c6ee3866305213603f768563a656","digest":"sha256:0d768d0c4b6e1a9550e4db294994748310ed21cc76b1216c41df0bc8a9984ac8"}', '', NULL, NULL, NULL);
INSERT INTO public.files VALUES ('file_066415207abe04e594a2e25ae8330db5cf', 'default', 'tool', 'trusted_quote.py', 'sha256:5273432262abccd9cdd5f69eb2e5236c3f9dec12e10e984269636ec29bdabac6', 369, 'sha256:5273432262abccd9cdd5f69eb2e5236c3f9dec12e10e984269636ec29bdabac6', 'human:human', 1798891762438, '', 'ver_066415207d500af3d7e83019aa56776791', true);
INSERT INTO public.files VALUES ('file_066415207abddeb971def24c4674f1437a', 'default', 'helper', '_rates.py', 'sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785', 123, 'sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785', 'human:human', 1798891762438, '', 'ver_066415207d500af3d7e83019aa56776791', true);
INSERT INTO public.files VALUES ('file_066415207abdf5c4d2e9f39a883247612b', 'default', 'data', 'rates.json', 'sha256:edebf31b0b4858aa66f19612404589b056413db03c87ff4dc844d6bd348739c7', 8, 'sha256:edebf31b0b4858aa66f19612404589b056413db03c87ff4dc844d6bd348739c7', 'human:human', 1798891762438, '', 'ver_066415207d500af3d7e83019aa56776791', true);
INSERT INTO public.files VALUES ('file_066415207db513e49b0a958566679a7c52', 'default', 'tool', 'quote.py', 'sha256:cb6bca38dceac0273ce25b25fcf2b2c6d620369296f347b66c44753677397f0b', 361, 'sha256:cb6bca38dceac0273ce25b25fcf2b2c6d620369296f347b66c44753677397f0b', 'agent:agent', 1798891762736, '', 'ver_0664152081dd5accbfefbc78d4463fd81c', true);
INSERT INTO public.files VALUES ('file_066415207db4e4f013ef10790a3a3444e3', 'default', 'helper', '_rates.py', 'sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785', 123, 'sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785', 'agent:agent', 1798891762736, '', 'ver_0664152081dd5accbfefbc78d4463fd81c', true);
INSERT INTO public.files VALUES ('file_066415207db50117ab1ccb949471f5603f', 'default', 'data', 'rates.json', 'sha256:edebf31b0b4858aa66f19612404589b056413db03c87ff4dc844d6bd348739c7', 8, 'sha256:edebf31b0b4858aa66f19612404589b056413db03c87ff4dc844d6bd348739c7', 'agent:agent', 1798891762736, '', 'ver_0664152081dd5accbfefbc78d4463fd81c', false);
INSERT INTO public.files VALUES ('file_06641520822127ddf530e0cc6b4a371ab7', 'default', 'tool', 'report.py', 'sha256:1e692f0b942cd3d06db032f148befe21a2300ff6e55f4349f9f528e4a4e92f7e', 151, 'sha256:1e692f0b942cd3d06db032f148befe21a2300ff6e55f4349f9f528e4a4e92f7e', 'agent:agent', 1798891762782, '', 'ver_066415208290e3858dcf51f4a86884f1c2', true);
INSERT INTO public.files VALUES ('file_06641520830e9780914eb60c2476a109d8', 'default', 'tool', 'send.py', 'sha256:17deee4c14bb4a6011c529c42385a0240b2b6606c1e7ed9eae5014accfbeb591', 254, 'sha256:17deee4c14bb4a6011c529c42385a0240b2b6606c1e7ed9eae5014accfbeb591', 'human:human', 1798891762834, '', 'ver_06641520835b91637d1850a981072e499c', true);
INSERT INTO public.files VALUES ('file_0664152083da1567f10c8e6fac425d3951', 'default', 'tool', 'knock.py', 'sha256:1c4af4b3559b5ef9bc263e42879c488f1b5c8feb093f98f83a67ba14aaa47f0a', 73, 'sha256:1c4af4b3559b5ef9bc263e42879c488f1b5c8feb093f98f83a67ba14aaa47f0a', 'human:human', 1798891762888, '', 'ver_06641520842db35021f38b56d6bd0b7108', true);
INSERT INTO public.files VALUES ('file_0664152085605088bee88b0df0c0323880', 'default', 'tool', 'use.py', 'sha256:b73150ba1cb063bd324a86962a718cd638242d481586a7533259041aa33ad0c1', 252, 'sha256:b73150ba1cb063bd324a86962a718cd638242d481586a7533259041aa33ad0c1', 'agent:agent', 1798891763471, '', 'ver_066415208d1321f934d643f0daad210dd7', true);
INSERT INTO public.files VALUES ('file_066415208e317afc39af536b8a68302549', 'default', 'upload', 'sheet.txt', 'sha256:ad57366865126e55649ecb23ae1d48887544976efea46a48eb5d85a6eeb4d306', 3, 'blob_066415208e2ad4703492a7580fea85a551', 'host:host', 1798891763544, '', NULL, false);
INSERT INTO public.files VALUES ('file_066415208eec2e21403e935026ed503804', 'default', 'output', 'report.txt', 'sha256:182a55c3bec61f949cef7a84ab720b43a27d7247f744b4ef8eaee996c54327b0', 10, 'blob_066415208edbb7c5cd45d6e28a71e8a2d5', 'agent:agent', 1798891763592, 'fluid,unreviewed_code', NULL, false);
INSERT INTO public.files VALUES ('file_066415208f4464bded0dc4270ed1c1d57e', 'default', 'output', 'report.txt', 'sha256:b7dfe663564beb806dbe36b136ae0559f9727ab799488fbdfd955f4d71edcb9e', 8, 'blob_066415208f3795932de2008eeddc41369f', 'host:host', 1798891763614, '', NULL, false);
INSERT INTO public.first_authors VALUES ('default', 'sha256:5273432262abccd9cdd5f69eb2e5236c3f9dec12e10e984269636ec29bdabac6', 'human');
INSERT INTO public.first_authors VALUES ('default', 'sha256:a9c8e3fb18bbfe6204afc21fc885ed941cec189e52834e9f035591da1a742785', 'human');
INSERT INTO public.first_authors VALUES ('default', 'sha256:cb6bca38dceac0273ce25b25fcf2b2c6d620369296f347b66c44753677397f0b', 'agent');
INSERT INTO public.first_authors VALUES ('default', 'sha256:1e692f0b942cd3d06db032f148befe21a2300ff6e55f4349f9f528e4a4e92f7e', 'agent');
INSERT INTO public.first_authors VALUES ('default', 'sha256:17deee4c14bb4a6011c529c42385a0240b2b6606c1e7ed9eae5014accfbeb591', 'human');
INSERT INTO public.first_authors VALUES ('default', 'sha256:1c4af4b3559b5ef9bc263e42879c488f1b5c8feb093f98f83a67ba14aaa47f0a', 'human');
INSERT INTO public.first_authors VALUES ('default', 'sha256:b73150ba1cb063bd324a86962a718cd638242d481586a7533259041aa33ad0c1', 'agent');
INSERT INTO public.grants VALUES ('default', 'helpdesk', 'tool:use', true, 'admin:admin', 1798891763523);
INSERT INTO public.install VALUES (1, 9, '\x1baa60b1d245296092919fe31e24a67a67414141414142724f4f6a79373079624a474f3933447248583542794a4174484f455a6838596a744647347a726469536b323653634b652d6e79525867346857307266745263424d6b79753479567a6442336f615658686e61704b736233786c506556733230515547724666617352344936733030794163395f48585836656f4e70427679655a5f492d7a5f');
INSERT INTO public.marks VALUES ('default', 'val_066415208f1b678f5ff03f2fee45401442', 1798891763652, 'admin:admin', '""');
INSERT INTO public.packages VALUES ('default', 'shop', 'human:human', true, '{"declared":{"name":"shop","title":"","description":"","tools":{"knock":{"title":"","mode":"read_only","timeout_ms":null,"static_params":[],"actions":{},"static_result":false,"connections":[],"people_only":false,"schedule":null}},"settings":{"phrase":{"description":"","type":"string","secret":true}}},"warnings":[]}', '{}', '\x67414141414142724f4f6a79656b6c6e4f565259625f68774a7a7533533238316134716a5f4a53647236526748424c414552556d694c5a32675852793846385341744742392d7a61526751583049433063316a504837525f716f6549475345313168464e575842636434584a585564336d5479794d436761646e714b394f775956437972644d4968676142335f69766236704978367a64666c67556f5f49717131673d3d', 1798891762942);
INSERT INTO public.reviews VALUES ('default', 'sha256:32b4e97c7ece99b8be179c2e38ece4775ba05a2d70a5cede6b268b0b93379a9a', 'admin:admin', NULL, 0, 1798891762804);
INSERT INTO public.slots VALUES ('default', 'send', 'to', '{"allow":["ada@example.com"]}');
INSERT INTO public.slots VALUES ('default', 'use', 'to', '{"value":"zoe@example.com"}');
INSERT INTO public.tokens VALUES ('tok_0664152078b96e301782f4e80894d9f1ff', '7d7c9d352c30bf95b560a425d2c1936b8f578f5d5597cebe7689c189cbc3708c', 'default', 'agent', 'agent', 1798891762137, NULL, NULL, NULL, NULL);
INSERT INTO public.tokens VALUES ('tok_0664152078cc9449331a017603fba43bd0', 'd470dad07ac4223a28d6f7f74329017891db9dc1ae568a5950f59b5aa3903b13', 'default', 'host', 'host', 1798891762142, NULL, NULL, NULL, NULL);
INSERT INTO public.tokens VALUES ('tok_0664152078dbb250a31b85aac1da031bc8', '2b7aea1c0be65f6af9bbe4f7aae5f55bdd8adee3080f068381235693016a5a07', 'default', 'human', 'human', 1798891762146, NULL, NULL, NULL, NULL);
INSERT INTO public.tokens VALUES ('tok_0664152078ebd07e4c8a054d06b4a21da8', 'a0706e4ae19b26d84ebab0292e7c692dec2cd9f5a288469bff89c098c9e26219', 'default', 'admin', 'admin', 1798891762150, NULL, NULL, NULL, NULL);
INSERT INTO public.tokens VALUES ('ses_06641520798dbba67f9aba050a59756dea', '25533329a1c9e7ff23701ceea03ad7200fd5d377cdbee85ca85f8d28de30ed50', 'default', 'agent', 'host:host', 1798891762191, 4952491762191, NULL, 'tok_0664152078cc9449331a017603fba43bd0', '{"send.to":"sam@example.com"}');
INSERT INTO public.tokens VALUES ('tok_0664152079a4d29053a91fb05ab8b2272b', 'd3ce76e636e2a9d850906c2eaaf30f7e352be6bc9426d071f63027f6f407b3c7', 'default', 'agent', 'revoked', 1798891762197, NULL, 1798891762254, NULL, NULL);
INSERT INTO public.tools VALUES ('tool_066415207d446f28e992ff95376a99d694', 'default', '', 'trusted_quote', 'human:human', 'ver_066415207d500af3d7e83019aa56776791', false, false, false, NULL, 1798891762448);
INSERT INTO public.tools VALUES ('tool_0664152081ca6ef57985f190a9b7dcbd2b', 'default', '', 'quote', 'agent:agent', 'ver_0664152081dd5accbfefbc78d4463fd81c', false, false, false, NULL, 1798891762741);
INSERT INTO public.tools VALUES ('tool_066415208286c32034a06097e1d54fa720', 'default', '', 'report', 'agent:agent', 'ver_066415208290e3858dcf51f4a86884f1c2', false, false, false, NULL, 1798891762784);
INSERT INTO public.tools VALUES ('tool_0664152083559d2a63eb9eb9736ef11ca8', 'default', '', 'send', 'human:human', 'ver_06641520835b91637d1850a981072e499c', false, false, false, NULL, 1798891762835);
INSERT INTO public.tools VALUES ('tool_06641520841e1df7646a72900fd3193f86', 'default', '', 'shop_knock', 'human:human', 'ver_06641520842db35021f38b56d6bd0b7108', false, false, false, 'shop', 1798891762894);
INSERT INTO public.tools VALUES ('tool_066415208d07f80378880efd12fa58fc06', 'default', '', 'use', 'agent:agent', 'ver_066415208d1321f934d643f0daad210dd7', false, false, false, NULL, 1798891763473);
INSERT INTO public.versions VALUES ('ver_066415207d500af3d7e83019aa56776791', 'tool_066415207d446f28e992ff95376a99d694', 1, 'default', 'sha256:3deb5a6181344341fd31b165b7dc32b94431acb6e684a14612092e5d22d0f0bc', 'human:human', 'human', 1798891762438, false, '{"description":"","input_schema":{"type":"object","properties":{"order":{"$ref":"#/$defs/Order"},"day":{"type":"string","format":"date"},"sheet":{"type":"string","format":"path"}},"required":["order","day","sheet"],"additionalProperties":false,"$defs":{"Order":{"type":"object","properties":{"sku":{"type":"string"},"count":{"type":"integer","default":1}},"required":["sku"],"title":"Order","additionalProperties":false}}},"output_schema":{"type":"object","additionalProperties":true},"timeout_ms":60000,"mode":"read_only","path_params":["sheet"]}', '{"function":"trusted_quote","imports":["datetime","json","pathlib","pydantic"],"plan":{"helpers":["_rates"],"context":false,"positional":[],"shapes":{"order":{"dict":["model","Order"]},"sheet":{"str":["path"]}},"adapted":["day"],"fields":[]}}');
INSERT INTO public.versions VALUES ('ver_0664152081dd5accbfefbc78d4463fd81c', 'tool_0664152081ca6ef57985f190a9b7dcbd2b', 1, 'default', 'sha256:a7cca197b1a6503cccf31ab614e5e360db477304e24393eec1c9ce194dfeed85', 'agent:agent', 'agent', 1798891762736, false, '{"description":"","input_schema":{"type":"object","properties":{"order":{"$ref":"#/$defs/Order"},"day":{"type":"string","format":"date"},"sheet":{"type":"string","format":"path"}},"required":["order","day","sheet"],"additionalProperties":false,"$defs":{"Order":{"type":"object","properties":{"sku":{"type":"string"},"count":{"type":"integer","default":1}},"required":["sku"],"title":"Order","additionalProperties":false}}},"output_schema":{"type":"object","additionalProperties":true},"timeout_ms":60000,"path_params":["sheet"]}', '{"function":"quote","imports":["datetime","json","pathlib","pydantic"],"plan":{"helpers":["_rates"],"context":false,"positional":[],"shapes":{"order":{"dict":["model","Order"]},"sheet":{"str":["path"]}},"adapted":["day"],"fields":[]}}');
INSERT INTO public.versions VALUES ('ver_066415208290e3858dcf51f4a86884f1c2', 'tool_066415208286c32034a06097e1d54fa720', 1, 'default', 'sha256:32b4e97c7ece99b8be179c2e38ece4775ba05a2d70a5cede6b268b0b93379a9a', 'agent:agent', 'agent', 1798891762782, false, '{"description":"","input_schema":{"type":"object","properties":{"quote":{"type":"object","additionalProperties":true}},"required":["quote"],"additionalProperties":false},"output_schema":{"type":"string"},"timeout_ms":60000}', '{"function":"report","plan":{"helpers":[],"context":false,"positional":[],"shapes":{},"adapted":[],"fields":[]}}');
INSERT INTO public.versions VALUES ('ver_06641520835b91637d1850a981072e499c', 'tool_0664152083559d2a63eb9eb9736ef11ca8', 1, 'default', 'sha256:0d768d0c4b6e1a9550e4db294994748310ed21cc76b1216c41df0bc8a9984ac8', 'human:human', 'human', 1798891762834, false, '{"description":"","input_schema":{"type":"object","properties":{"to":{"type":"string"},"body":{"type":"string"}},"required":["to","body"],"additionalProperties":false},"output_schema":{"type":"string"},"timeout_ms":60000,"mode":"write","static_params":["to"]}', '{"function":"send","imports":["urllib"],"plan":{"helpers":[],"context":false,"positional":[],"shapes":{},"adapted":[],"fields":[]}}');
INSERT INTO public.versions VALUES ('ver_06641520842db35021f38b56d6bd0b7108', 'tool_06641520841e1df7646a72900fd3193f86', 1, 'default', 'sha256:e03efcfd3e2c70c70135a4ae175d0e8806ed5de2b0ae4462a498382a3edf2cd8', 'human:human', 'human', 1798891762888, false, '{"description":"","input_schema":{"type":"object","properties":{},"required":[],"additionalProperties":false},"output_schema":{"type":"boolean"},"timeout_ms":60000,"mode":"read_only","title":"Knock","settings":{"type":"object","properties":{"phrase":{"type":"string"}},"required":["phrase"],"additionalProperties":false}}', '{"function":"knock","plan":{"helpers":[],"context":false,"positional":[],"shapes":{},"adapted":[],"fields":[]}}');
INSERT INTO public.versions VALUES ('ver_066415208d1321f934d643f0daad210dd7', 'tool_066415208d07f80378880efd12fa58fc06', 1, 'default', 'sha256:1f4639945ef30a1208070230b927b4801f0f3dabe36736a6a341a37b6d6266ba', 'agent:agent', 'agent', 1798891763471, false, '{"description":"","input_schema":{"type":"object","properties":{"to":{"type":"string"},"text":{"type":"string"}},"required":["to","text"],"additionalProperties":false},"output_schema":{},"timeout_ms":60000,"mode":"write","connections":["helpdesk"]}', '{"function":"use","imports":["requests"],"warnings":["The result has no annotation, so it may be any JSON value."],"plan":{"helpers":[],"context":false,"positional":[],"shapes":{},"adapted":[],"fields":[]}}');
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_by_key UNIQUE (workspace, actor, key);
ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.chunks
    ADD CONSTRAINT chunks_pkey PRIMARY KEY (blob_id, number);
ALTER TABLE ONLY public.connections
    ADD CONSTRAINT connections_pkey PRIMARY KEY (workspace, name);
ALTER TABLE ONLY public.dependencies
    ADD CONSTRAINT dependencies_pkey PRIMARY KEY (workspace, name);
ALTER TABLE ONLY public.edges
    ADD CONSTRAINT edges_pkey PRIMARY KEY (child, parent);
ALTER TABLE ONLY public.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.files
    ADD CONSTRAINT files_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.first_authors
    ADD CONSTRAINT first_authors_pkey PRIMARY KEY (workspace, digest);
ALTER TABLE ONLY public.grants
    ADD CONSTRAINT grants_pkey PRIMARY KEY (workspace, connection, grantee);
ALTER TABLE ONLY public.install
    ADD CONSTRAINT install_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (workspace, node_id);
ALTER TABLE ONLY public.packages
    ADD CONSTRAINT packages_pkey PRIMARY KEY (workspace, name);
ALTER TABLE ONLY public.reviews
    ADD CONSTRAINT reviews_pkey PRIMARY KEY (workspace, digest);
ALTER TABLE ONLY public.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (workspace, tool);
ALTER TABLE ONLY public.sign_ins
    ADD CONSTRAINT sign_ins_pkey PRIMARY KEY (secret_digest);
ALTER TABLE ONLY public.slots
    ADD CONSTRAINT slots_pkey PRIMARY KEY (workspace, tool, parameter);
ALTER TABLE ONLY public.tallied
    ADD CONSTRAINT tallied_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (workspace, minutes, start);
ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.tools
    ADD CONSTRAINT tools_by_name UNIQUE (workspace, session, name);
ALTER TABLE ONLY public.tools
    ADD CONSTRAINT tools_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.versions
    ADD CONSTRAINT versions_by_number UNIQUE (tool_id, number);
ALTER TABLE ONLY public.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (id);
CREATE INDEX approvals_by_state ON public.approvals USING btree (state, workspace, id);
CREATE INDEX edges_by_parent ON public.edges USING btree (parent, child);
CREATE UNIQUE INDEX entries_by_chain ON public.entries USING btree (chain, "position");
CREATE INDEX entries_by_failure ON public.entries USING btree (workspace, outcome, id) WHERE (outcome <> 'ok'::text);
CREATE INDEX entries_by_kind ON public.entries USING btree (workspace, kind, id);
CREATE INDEX entries_by_tool ON public.entries USING btree (workspace, tool, id);
CREATE INDEX entries_by_version ON public.entries USING btree (version_id, id);
CREATE INDEX entries_failed ON public.entries USING btree (workspace, id) WHERE (outcome <> 'ok'::text);
CREATE INDEX files_by_blob ON public.files USING btree (blob_id);
CREATE INDEX files_by_digest ON public.files USING btree (workspace, digest);
CREATE INDEX files_by_version ON public.files USING btree (version_id);
CREATE INDEX tokens_by_opener ON public.tokens USING btree (opened_by);
CREATE UNIQUE INDEX tokens_by_secret ON public.tokens USING btree (secret_digest);
CREATE INDEX versions_by_age ON public.versions USING btree (workspace, id);
CREATE INDEX versions_by_digest ON public.versions USING btree (workspace, digest);
