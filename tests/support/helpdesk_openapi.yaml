openapi: 3.1.0
info: {title: Helpdesk, version: 2026-01-01}
servers:
  - url: http://plain.invalid
  - url: https://{region}.helpdesk.invalid/v1/
    variables: {region: {default: eu}}
security: [{key: []}]
x-shared: &ticket
  parameters:
    - {name: ticket, in: path, required: true}
paths:
  /tickets:
    get:
      summary: List tickets
      parameters:
        - {name: status, in: query}
        - {name: X-Tenant, in: header, required: true}
  /tickets/search:
    post: {summary: Search tickets}
  /saved/search:
    post: {summary: Create a saved search}
  /tickets/{ticket}:
    <<: *ticket
    get: {summary: Get a ticket}
    delete: {summary: Delete a ticket}
  /tickets/{ticket}/close:
    get: {operationId: closeTicket}
  /tickets/{ticket}/replies:
    post:
      summary: Answer a customer, Zoë included
      requestBody: {$ref: "#/components/requestBodies/Reply"}
      responses:
        201:
          content:
            application/json:
              example: {id: 7, sent: true}
  /tickets/{ticket}/files:
    post:
      requestBody:
        content:
          multipart/form-data:
            schema: {properties: {to: {type: string}, url: {type: string, format: binary}}}
  /orders/{order.id}/refund:
    post:
      requestBody: {$ref: "other.yaml#/Refund"}
  /users/{user}:
    put: {}
  /users/me:
    put: {}
  /auth/token:
    get: {}
components:
  securitySchemes:
    unused: {type: http, scheme: basic}
    key: {type: apiKey, in: query, name: api_key}
  requestBodies:
    Reply:
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Reply"}
  schemas:
    Reply:
      allOf:
        - {$ref: "#/components/schemas/Reply"}
        - required: [to, text]
          properties:
            to: {type: string}
            text: {type: string}
            cc: {type: array, items: {type: string}}
            notify_user: {type: boolean}
            options: {properties: {replyTo: {type: string}}}
