# The manifest of the moontail service. /usr/share/doc/moontail/docs/ holds the manual.
#
#   1. Add entries below, and put secrets in /etc/moontail/environment (NAME=value lines, mode 600).
#   2. systemctl enable --now moontail
#   3. moontail status -c /etc/moontail/moontail.yaml
namespace: app
state_dir: /var/lib/moontail
entries: []
# entries:
#   - name: changes
#     kind: db.cdc.postgres
#     url: ${env:DATABASE_URL}
#     slot_name: moontail
#     tables: [public.users]
