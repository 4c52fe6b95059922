//! Real toolchains and package managers, against registries on loopback. Field report G9.

use stell_testkit::{Origin, World};

use crate::{installed, world};

const TOKEN: &str = "made-up-registry-token-0123456789";
const REGISTRY: &str = "https://packages.example.com/files";

/// `publish` fills `~/registry`, and `configure` points the tool at it. Returns once `stell init` has found it.
fn with_registry(origin: &Origin, mut world: World, publish: &str, configure: &str) -> World {
    world.write("~/origin-ca.pem", &origin.ca_pem);
    world.set("SSL_CERT_FILE", &world.home.join("origin-ca.pem").to_string_lossy());
    world.set("REGISTRY", REGISTRY);
    origin.serve_folder(&world.home.join("registry"));
    world.sh(&format!("mkdir ~/registry ~/source; (cd ~/source; {publish}) > /dev/null; TOKEN={TOKEN}; {configure}"));
    world.try_sh("stell init").says(0, &["packages.example.com"]);
    world.sh(&format!(r#"sed -i "s/^# host_ports.*/connect_to = {{ 'packages.example.com:443' = '127.0.0.1:{}' }}/" ~/.config/stell/policy.toml"#, origin.port));
    world
}

/// A rejected run leaves the cache cold, an accepted one warm, and neither changes the host's.
fn installs_and_keeps(origin: &Origin, world: &World, install: &str, offline: &str, has_token: bool) {
    let on_host = "cd; find .cache .npm .cargo .m2 go -type f -exec cksum {} + 2> /dev/null | sort || true";
    let before = world.sh(on_host);
    let install = format!("not grep -rsqD skip 'made-up-[r]egistry' ~ /proc/self/environ; {install}");
    let ran = world.try_run("", &install).says(0, &["works"]);
    assert!(!ran.stderr.contains("refused"), "{}", ran.stderr);
    let requests = origin.take();
    assert!(
        !requests.is_empty()
            && requests.iter().all(|request| request.header("authorization").is_empty() != has_token
                && !request.header("authorization").contains("stell_"))
    );
    world.sh("stell reject");
    assert_ne!(world.try_run("", offline).status, 0);
    world.try_run("", &install).says(0, &["works"]);
    world.sh("stell accept");
    origin.take();
    world.try_run("", offline).says(0, &["works"]);
    assert_eq!((origin.take().len(), world.sh(on_host)), (0, before));
}

#[test]
fn npm_with_node_in_nvms_layout() {
    let (origin, mut world) = (Origin::start(), world());
    world.sh("bin=~/.nvm/versions/node/v0/bin; mkdir -p $bin $bin/../lib/node_modules; cp $(readlink -f $(command -v node)) $bin; touch ~/.nvm/nvm.sh
        cp -r $(readlink -f $(command -v npm) | sed 's|/bin/[^/]*$||') $bin/../lib/node_modules/npm; ln -s ../lib/node_modules/npm/bin/npm-cli.js $bin/npm");
    world.prepend_path(&world.home.join(".nvm/versions/node/v0/bin"));
    world.write("package.json", r#"{"dependencies": {"@acme/word": "1"}, "scripts": {"test": "node -p \"require('@acme/word') + process.execPath\" | grep .nvm"}}"#);
    let publish = r#"mkdir package ~/registry/@acme; echo '{"name": "@acme/word", "version": "1.0.0"}' > package/package.json; echo 'module.exports = "works"' > package/index.js
        tar czf ~/registry/word.tgz package; dist="{\"tarball\": \"$REGISTRY/word.tgz\", \"shasum\": \"$(sha1sum < ~/registry/word.tgz | cut -c 1-40)\"}"
        echo "{\"name\": \"@acme/word\", \"versions\": {\"1.0.0\": {\"name\": \"@acme/word\", \"version\": \"1.0.0\", \"dist\": $dist}}}" > ~/registry/@acme/word"#;
    let configure = r#"echo node_modules >> .gitignore; printf '%s\n' "registry=$REGISTRY/" "//packages.example.com/files/:_authToken=$TOKEN" update-notifier=false > ~/.npmrc"#;
    let world = with_registry(&origin, world, publish, configure);
    installs_and_keeps(&origin, &world, "npm install; npm -s test", "npm install --offline; npm -s test", true);
    world.write("~/.npm/_logs/old.log", "other work");
    world.write("~/.npm/_npx/old", "other work");
    world.run("not grep -rs 'other work' ~/.npm; touch ~/.npm/_npx/new; npm cache clean --force; not npm install --offline; npm install");
}

const WHEEL: &str = r#"mkdir word-1.dist-info; echo 'WORD = "works"' > word.py; cd word-1.dist-info; touch RECORD
    printf 'Metadata-Version: 2.1\nName: word\nVersion: 1\n' > METADATA; printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
    cd ..; mkdir ~/registry/word; wheel=word-1-py3-none-any.whl; python3 -m zipfile -c ~/registry/word/$wheel *; echo "<a href='$wheel'>$wheel</a>" > ~/registry/word/index.html"#;

#[test]
fn pip_in_a_venv_with_python_behind_a_version_managers_shims() {
    let (origin, mut world) = (Origin::start(), world());
    world.write(
        "~/.pyenv/shims/python3",
        "#!/bin/sh\nexec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/python3 \"$@\"",
    );
    world.sh("cd ~/.pyenv; chmod +x shims/*; echo 3 > version; /usr/bin/python3 -m venv versions/3");
    world.prepend_path(&world.home.join(".pyenv/shims"));
    let configure = r#"echo .venv >> .gitignore; mkdir -p ~/.config/pip; printf '[global]\nindex-url = %s\ndisable-pip-version-check = true\n' "${REGISTRY/\/\////me:$TOKEN@}" > ~/.config/pip/pip.conf"#;
    let world = with_registry(&origin, world, WHEEL, configure);
    world
        .try_run(
            "",
            "python3 -m venv .venv; .venv/bin/pip install -q word; .venv/bin/python -c 'import word; print(word.WORD)'",
        )
        .says(0, &["works"]);
    let basic = world.sh(&format!("printf me:{TOKEN} | base64"));
    assert!(origin.take().iter().all(|request| request.header("authorization") == format!("Basic {basic}")));
    assert_eq!(world.sh("stell accept --ignored > /dev/null; stell run -- .venv/bin/python -c 'import word; print(word.WORD)'; test ! -e ~/.cache/pip/http"), "works");
}

#[test]
fn uv_and_pytest() {
    let (origin, mut world) = (Origin::start(), world());
    world.prepend_path(&installed("conda/bin"));
    world.write("test_word.py", "import word\ndef test_word(): print(word.WORD)");
    let configure =
        r#"echo .venv >> .gitignore; mkdir -p ~/.config/uv; echo "index-url = '$REGISTRY'" > ~/.config/uv/uv.toml"#;
    let world = with_registry(&origin, world, WHEEL, configure);
    let install = |options: &str| {
        format!(
            "uv venv -q --system-site-packages; uv pip install -q {options} word; .venv/bin/python -B -m pytest -qs -p no:cacheprovider"
        )
    };
    installs_and_keeps(&origin, &world, &install(""), &install("--offline"), false);
}

#[test]
fn cargo_through_rustup() {
    let (origin, mut world) = (Origin::start(), world());
    world.sh(&format!("mkdir -p ~/.cargo/bin ~/.rustup/toolchains; cd ~/.cargo/bin; cp {0}/rustup .; for tool in cargo rustc rustdoc; do ln -s rustup $tool; done
        ./rustup toolchain link here {0}; ./rustup default here", installed("rust").display()));
    // A linked toolchain lies outside rustup's own folder.
    world.prepend_path(&installed("rust/bin"));
    world.prepend_path(&world.home.join(".cargo/bin"));
    world.write(
        "Cargo.toml",
        "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nword = { version = '1', registry = 'own' }",
    );
    world.write("src/lib.rs", "#[test] fn word() { println!(\"{}\", word::WORD) }");
    let publish = r#"mkdir -p word-1.0.0/src ~/registry/wo/rd; printf '[package]\nname = "word"\nversion = "1.0.0"\n' > word-1.0.0/Cargo.toml
        echo 'pub const WORD: &str = "works";' > word-1.0.0/src/lib.rs; tar czf ~/registry/word.crate word-1.0.0; cd ~/registry
        echo "{\"dl\": \"$REGISTRY/{crate}.crate\"}" > config.json
        echo "{\"name\": \"word\", \"vers\": \"1.0.0\", \"deps\": [], \"features\": {}, \"cksum\": \"$(sha256sum < word.crate | cut -c 1-64)\"}" > wo/rd/word"#;
    let world = with_registry(
        &origin,
        world,
        publish,
        r#"echo target >> .gitignore; printf '[registries.own]\nindex = "sparse+%s/"\n' $REGISTRY > ~/.cargo/config.toml"#,
    );
    installs_and_keeps(
        &origin,
        &world,
        "cargo test -q --lib -- --nocapture",
        "cargo test -q --offline --lib -- --nocapture",
        false,
    );
}

#[test]
fn go() {
    let (origin, mut world) = (Origin::start(), world());
    world.prepend_path(&installed("conda/bin"));
    world.write("go.mod", "module app\ngo 1.21\nrequire example.com/word v1.0.0\n");
    world.write(
        "app_test.go",
        r#"package app; import ("testing"; "example.com/word"); func TestWord(t *testing.T) { t.Log(word.Word) }"#,
    );
    let publish = r#"module=example.com/word@v1.0.0 versions=~/registry/example.com/word/@v; mkdir -p $module $versions
        echo 'module example.com/word' | tee $module/go.mod > $versions/v1.0.0.mod; echo 'package word; const Word = "works"' > $module/word.go
        echo '{"Version": "v1.0.0"}' > $versions/v1.0.0.info
        python3 -c "import zipfile; z = zipfile.ZipFile('$versions/v1.0.0.zip', 'w'); z.write('$module/go.mod'); z.write('$module/word.go'); z.close()""#;
    let world = with_registry(
        &origin,
        world,
        publish,
        "go telemetry off; go env -w GOPROXY=$REGISTRY GOSUMDB=off GOFLAGS=-mod=mod",
    );
    installs_and_keeps(&origin, &world, "go test -v", "GOPROXY=off go test -v", false);
}

#[test]
fn java_with_maven() {
    let (origin, world) = (Origin::start(), world());
    let version = |artifact: &str| {
        world.sh(&format!(
            "ls /usr/share/maven-repo/org/apache/maven/plugins/{artifact} | grep '^[0-9]' | grep -v x | head -1"
        ))
    };
    let plugins: String = ["resources", "compiler", "surefire"]
        .map(|name| {
            format!(
                "<plugin><artifactId>maven-{name}-plugin</artifactId><version>{}</version></plugin>",
                version(&format!("maven-{name}-plugin"))
            )
        })
        .concat();
    world.write("pom.xml", &format!("<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>
        <properties><maven.compiler.source>8</maven.compiler.source><maven.compiler.target>8</maven.compiler.target></properties>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
        <build><plugins>{plugins}</plugins></build></project>"));
    world.write(
        "src/test/java/AppTest.java",
        r#"public class AppTest { @org.junit.Test public void word() { System.out.println("works"); } }"#,
    );
    let configure = r#"echo target >> .gitignore; mkdir ~/.m2; rmdir ~/registry; ln -s /usr/share/maven-repo ~/registry
        echo "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>$REGISTRY</url></mirror></mirrors><servers>
            <server><id>other</id><password>$TOKEN</password></server></servers></settings>" > ~/.m2/settings.xml"#;
    let world = with_registry(&origin, world, "true", configure);
    installs_and_keeps(&origin, &world, "mvn -B -q test", "mvn -B -q -o test", false);
}
