# The manifest of the moontail service. /usr/share/doc/moontail/docs/ holds the manual.
#
#   1. Add entries below, and put each secret in a file beside this one (group moontail, mode 640).
#   2. sudo -u moontail moontail check -c /etc/moontail/moontail.yaml
#   3. sudo systemctl enable --now moontail
#
# The service cannot write in /etc, so give `file` and `directory` absolute paths, such as under state_dir.
namespace: app
state_dir: /var/lib/moontail
entries:
  # - name: changes
  #   kind: db.cdc.postgres
  #   url: ${file:database-url}
  #   slot_name: moontail
  #   tables: [public.users]
