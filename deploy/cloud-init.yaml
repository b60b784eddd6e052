#cloud-config
# An appliance, on Debian 12, Ubuntu 24.04 or later. Fill in the invitation and the git URL.
package_update: true
packages: [git, python3-venv]
write_files:
  - path: /etc/p2pmr/bundle.toml
    permissions: "0600"
    content: |
      # Replace this line with the file from `p2pmr credentials invite`, indented as this line is.
runcmd:
  - [git, clone, --depth, "1", "https://example.org/p2pmr.git", /usr/local/src/p2pmr]
  # Leave out `exec` for a host that only answers queries; add `logs` to serve /var/log.
  - [/usr/local/src/p2pmr/deploy/systemd/install, exec]
