# Not yet run: it has only been checked with actionlint.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - name: Build a static binary and its image
        run: |
          grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          rustup update stable
          cargo test --workspace --locked
          mkdir dist
          IMAGE="localhost/criscope:$ARCHITECTURE" deploy/build-image "dist/criscope-image-$ARCHITECTURE.tar"
          cp target/release/criscope "dist/criscope-linux-$ARCHITECTURE"
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.architecture }}", path: dist}

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      # The repository variable IMAGE_REPOSITORY says where the image goes. Without it, only the archives are released.
      - name: Push the image
        if: vars.IMAGE_REPOSITORY != ''
        env:
          REPOSITORY: ${{ vars.IMAGE_REPOSITORY }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
        run: |
          image=$REPOSITORY:${GITHUB_REF_NAME#v}
          docker login "${REPOSITORY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          for architecture in amd64 arm64; do
            docker load --input "dist/criscope-image-$architecture.tar"
            docker tag "localhost/criscope:$architecture" "$image-$architecture"
            docker push "$image-$architecture"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          yq -i '.image.repository = env(REPOSITORY) | .image.tag = (strenv(GITHUB_REF_NAME) | sub("^v", ""))' \
            deploy/helm/criscope/values.yaml
      - name: Release the binaries, the images and the chart
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm package deploy/helm/criscope --version "${GITHUB_REF_NAME#v}" --app-version "${GITHUB_REF_NAME#v}" -d dist
          (cd dist && sha256sum criscope* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*
