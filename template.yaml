AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Runbell starts, limits and watches unattended jobs and AI agents.

Parameters:
  AlertEmail:
    Type: String
    Default: ""
    AllowedPattern: '|[^@\s]+@[^@\s]+'
    ConstraintDescription: must be one email address, or empty
    Description: Gets every alert and alarm, once it confirms the subscription.
  StageName:
    Type: String
    Default: ""
    Description: The stage that this stack is, such as production. It takes only what was built with the same STAGE.
  AlertFormat:
    Type: String
    Default: standard
    AllowedValues: [standard, slack]
    Description: standard suits email and PagerDuty; slack suits Amazon Q Developer in chat applications.
  PublicUrl:
    Type: String
    Default: ""
    AllowedPattern: '|https://[^\s?#]*[^\s?#/]'
    ConstraintDescription: must start with https:// and not end with a slash, or be empty
    Description: The custom domain in front of the API, for links and for senders that sign the URL.
  WorkerConcurrency:
    Type: Number
    Default: 2
    MinValue: 2
    MaxValue: 1000
    Description: >-
      Jobs that run at once, beside two that are kept for schedules and retries. The default leaves room for
      webhooks in a new account's quota of 10.
  WorkerMemory:
    Type: Number
    Default: 1024
    MinValue: 256
    MaxValue: 10240
    Description: Megabytes for each job.
  WorkerTimeout:
    Type: Number
    Default: 900
    MinValue: 60
    MaxValue: 1800
    Description: Seconds. Build with the same RUNBELL_WORKER_TIMEOUT, against which triggers are checked.
  WorkerStorage:
    Type: Number
    Default: 512
    MinValue: 512
    MaxValue: 10240
    Description: Megabytes of /tmp for each worker.
  WorkerSubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Private subnets that put the worker in a VPC. They need a NAT gateway, or endpoints, to reach AWS.
  WorkerSecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: The worker's security groups in that VPC.
  WorkerPolicyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: ARNs of managed policies that give every Python job more rights.
  WorkerLayers:
    Type: CommaDelimitedList
    Default: ""
    Description: ARNs of up to five layer versions, for arm64, with programs or libraries for jobs.
  TimerConcurrency:
    Type: Number
    Default: 2
    MinValue: 2
    MaxValue: 1000
    Description: Invocations at once that handle timers, such as schedules, retries and debounces.
  DeliveryConcurrency:
    Type: Number
    Default: 2
    MinValue: 2
    MaxValue: 1000
    Description: Invocations at once that send approved proposals to endpoints.
  RequestsPerSecond:
    Type: Number
    Default: 200
    MinValue: 1
    Description: The steady rate that each route of the API accepts.
  RequestBurst:
    Type: Number
    Default: 500
    MinValue: 1
    Description: The burst that each route of the API accepts.
  LogRetentionDays:
    Type: Number
    Default: 30
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 3653]
    Description: How long the functions' logs are kept.
  JobRoles:
    Type: CommaDelimitedList
    Default: ""
    Description: ARNs of the roles that jobs name under role.
  JobFunctions:
    Type: CommaDelimitedList
    Default: ""
    Description: ARNs of the functions that jobs name under lambda.
  BedrockModels:
    Type: CommaDelimitedList
    Default: ""
    Description: ARNs of the models that agents call. An inference profile needs its foundation models too.
  SourceBuckets:
    Type: CommaDelimitedList
    Default: ""
    Description: Objects that email sources and their jobs may read, as arn:aws:s3:::BUCKET/PREFIX*.

Rules:
  WholeVpc:
    Assertions:
      - AssertDescription: Give WorkerSubnetIds and WorkerSecurityGroupIds together, or neither.
        Assert: !Or
          - !And
            - Fn::EachMemberEquals: [!Ref WorkerSubnetIds, ""]
            - Fn::EachMemberEquals: [!Ref WorkerSecurityGroupIds, ""]
          - !And
            - !Not [{"Fn::EachMemberEquals": [!Ref WorkerSubnetIds, ""]}]
            - !Not [{"Fn::EachMemberEquals": [!Ref WorkerSecurityGroupIds, ""]}]

Conditions:
  # A number parameter reaches ministack as text, which stops its poller, so these defaults are spelled out.
  TwoWorkers: !Equals [!Ref WorkerConcurrency, "2"]
  TwoTimers: !Equals [!Ref TimerConcurrency, "2"]
  TwoDeliveries: !Equals [!Ref DeliveryConcurrency, "2"]
  # An empty list is one empty text. ministack evaluates Select here, and takes any Join for not empty.
  InVpc: !Not [!Equals [!Select [0, !Ref WorkerSubnetIds], ""]]
  HasWorkerPolicies: !Not [!Equals [!Select [0, !Ref WorkerPolicyArns], ""]]
  HasWorkerLayers: !Not [!Equals [!Select [0, !Ref WorkerLayers], ""]]
  InCommercialAws: !Equals [!Ref AWS::Partition, aws]
  HasPublicUrl: !Not [!Equals [!Ref PublicUrl, ""]]
  HasJobRoles: !Not [!Equals [!Select [0, !Ref JobRoles], ""]]
  HasJobFunctions: !Not [!Equals [!Select [0, !Ref JobFunctions], ""]]
  HasBedrockModels: !Not [!Equals [!Select [0, !Ref BedrockModels], ""]]
  HasSourceBuckets: !Not [!Equals [!Select [0, !Ref SourceBuckets], ""]]

Globals:
  Function:
    Runtime: python3.13
    Architectures: [arm64]
    CodeUri: .
    MemorySize: 512
    LoggingConfig: {LogGroup: !Ref Logs}
    Environment:
      Variables:
        RUNBELL_TABLE: !Ref Table
        RUNBELL_BUCKET: !Ref Bucket
        RUNBELL_TOPIC: !Ref Topic
        RUNBELL_PEOPLE_TOPIC: !Ref PeopleTopic
        RUNBELL_RUNS_QUEUE: !Ref RunsQueue
        RUNBELL_EXPRESS_QUEUE: !Ref ExpressQueue
        RUNBELL_TIMERS_QUEUE: !Ref TimersQueue
        RUNBELL_DELIVERIES_QUEUE: !Ref DeliveriesQueue
        RUNBELL_DEAD_QUEUE: !Ref DeadQueue
        RUNBELL_KEY: !GetAtt Key.Arn
        RUNBELL_SECRETS: !Sub /runbell/${AWS::StackName}
        RUNBELL_STACK: !Ref AWS::StackName
        RUNBELL_PUBLIC_URL: !If [HasPublicUrl, !Ref PublicUrl, !GetAtt Api.ApiEndpoint]
        RUNBELL_APP: app
        RUNBELL_WORKER_TIMEOUT: !Ref WorkerTimeout
        RUNBELL_ALERT_EMAIL: !Ref AlertEmail
        RUNBELL_ALERT_FORMAT: !Ref AlertFormat

Resources:
  # ---- State. Renaming one of these would leave its data behind.

  Table:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BillingMode: PAY_PER_REQUEST
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}
      TimeToLiveSpecification: {AttributeName: ttl, Enabled: true}
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
        - {AttributeName: due_lane, AttributeType: S}
        - {AttributeName: due_at, AttributeType: "N"}
        - {AttributeName: list, AttributeType: S}
        - {AttributeName: state_key, AttributeType: S}
        - {AttributeName: trigger_state_key, AttributeType: S}
      KeySchema: [{AttributeName: pk, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
      GlobalSecondaryIndexes:
        - IndexName: due
          KeySchema: [{AttributeName: due_lane, KeyType: HASH}, {AttributeName: due_at, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: list
          KeySchema: [{AttributeName: list, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: state
          KeySchema: [{AttributeName: state_key, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}
        - IndexName: trigger_state
          KeySchema: [{AttributeName: trigger_state_key, KeyType: HASH}, {AttributeName: sk, KeyType: RANGE}]
          Projection: {ProjectionType: KEYS_ONLY}

  # No lifecycle expiry: a waiting run can outlast any retention, so the tick deletes objects.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        {BlockPublicAcls: true, BlockPublicPolicy: true, IgnorePublicAcls: true, RestrictPublicBuckets: true}

  Key:
    Type: AWS::KMS::Key
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Description: Encrypts the URLs and secrets of Runbell endpoints.
      EnableKeyRotation: true

  # Not encrypted: alarms cannot publish under the AWS-managed key, and alerts carry no payload.
  Topic:
    Type: AWS::SNS::Topic

  # Email to owners and other people, each with a filter for their address.
  PeopleTopic:
    Type: AWS::SNS::Topic

  # Dead runs are posted here. Each has its own alert, so the queue has no alarm.
  DeadQueue:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {MessageRetentionPeriod: 1209600}

  # ---- Queues. Messages are hints; the tick replaces any that is lost or held up.

  RunsQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 1800
      RedrivePolicy: {deadLetterTargetArn: !GetAtt RunsDlq.Arn, maxReceiveCount: 5}
  # Occurrences and retries are hinted here too, so that no flood of events can hold them up.
  ExpressQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 1800
      RedrivePolicy: {deadLetterTargetArn: !GetAtt RunsDlq.Arn, maxReceiveCount: 5}
  RunsDlq:
    Type: AWS::SQS::Queue
    Properties: {MessageRetentionPeriod: 1209600}

  TimersQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 360
      RedrivePolicy: {deadLetterTargetArn: !GetAtt TimersDlq.Arn, maxReceiveCount: 5}
  TimersDlq:
    Type: AWS::SQS::Queue
    Properties: {MessageRetentionPeriod: 1209600}

  DeliveriesQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 360
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeliveriesDlq.Arn, maxReceiveCount: 5}
  DeliveriesDlq:
    Type: AWS::SQS::Queue
    Properties: {MessageRetentionPeriod: 1209600}

  # Events from AWS sources that ingest could not store after Lambda's retries.
  EventsDlq:
    Type: AWS::SQS::Queue
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties: {MessageRetentionPeriod: 1209600}

  # ---- HTTP

  Api:
    Type: AWS::ApiGatewayV2::Api
    Properties: {Name: !Ref AWS::StackName, ProtocolType: HTTP}

  Stage:
    Type: AWS::ApiGatewayV2::Stage
    Properties:
      ApiId: !Ref Api
      StageName: $default
      AutoDeploy: true
      DefaultRouteSettings: {ThrottlingRateLimit: !Ref RequestsPerSecond, ThrottlingBurstLimit: !Ref RequestBurst}

  IngestIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref Api
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt Ingest.Arn
      PayloadFormatVersion: "2.0"
  IngestFromApi:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Ingest
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*
  HooksRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Api
      RouteKey: ANY /hooks/{workspace}/{source}
      Target: !Sub integrations/${IngestIntegration}
  # API Gateway keeps /ping for itself, and may keep the paths below it.
  PingsRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Api
      RouteKey: ANY /pings/{proxy+}
      Target: !Sub integrations/${IngestIntegration}

  AdminIntegration:
    Type: AWS::ApiGatewayV2::Integration
    Properties:
      ApiId: !Ref Api
      IntegrationType: AWS_PROXY
      IntegrationUri: !GetAtt Admin.Arn
      PayloadFormatVersion: "2.0"
  AdminFromApi:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Admin
      Action: lambda:InvokeFunction
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*
  V1Route:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Api
      RouteKey: ANY /v1/{proxy+}
      Target: !Sub integrations/${AdminIntegration}
  ConsoleRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Api
      RouteKey: GET /console
      Target: !Sub integrations/${AdminIntegration}
  ConsoleFilesRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Api
      RouteKey: GET /console/{proxy+}
      Target: !Sub integrations/${AdminIntegration}
  HealthRoute:
    Type: AWS::ApiGatewayV2::Route
    Properties:
      ApiId: !Ref Api
      RouteKey: GET /health
      Target: !Sub integrations/${AdminIntegration}

  # ---- Functions. Retries, timers and follow-ups pass through the same queues far more than the 16 times
  # that Lambda's loop detection allows, so it is off; max_depth and max_runs_per_chain stop real loops.
  # None reserves concurrency, which a new account would refuse.

  Ingest:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: runbell.handlers.ingest.handler
      Role: !GetAtt IngestRole.Arn
      Environment:
        Variables:
          # Parsing all of botocore's roots for each connection would add a third to a cold start.
          AWS_CA_BUNDLE: !If [InCommercialAws, /var/task/amazon-roots.pem, !Ref AWS::NoValue]
      Timeout: 29
      RecursiveLoop: Allow
      EventInvokeConfig:
        MaximumRetryAttempts: 2
        DestinationConfig:
          OnFailure: {Type: SQS, Destination: !GetAtt EventsDlq.Arn}
  IngestFromRules:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref Ingest
      Action: lambda:InvokeFunction
      Principal: events.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/runbell-${Api}-*

  Tick:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: runbell.handlers.tick.handler
      Role: !GetAtt TickRole.Arn
      Timeout: 60
      RecursiveLoop: Allow
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Minute:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: cron(* * * * ? *)
            OmitName: true
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt TimersQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !If [TwoTimers, 2, !Ref TimerConcurrency]}

  Worker:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: runbell.handlers.worker.handler
      Role: !GetAtt WorkerRole.Arn
      Timeout: !Ref WorkerTimeout
      MemorySize: !Ref WorkerMemory
      EphemeralStorage: {Size: !Ref WorkerStorage}
      Layers: !If [HasWorkerLayers, !Ref WorkerLayers, !Ref AWS::NoValue]
      VpcConfig:  # Empty lists are what takes a function out of a VPC again.
        SubnetIds: !If [InVpc, !Ref WorkerSubnetIds, []]
        SecurityGroupIds: !If [InVpc, !Ref WorkerSecurityGroupIds, []]
      RecursiveLoop: Allow
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt RunsQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !If [TwoWorkers, 2, !Ref WorkerConcurrency]}
        Express:
          Type: SQS
          Properties:
            Queue: !GetAtt ExpressQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: 2}

  Deliver:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: runbell.handlers.deliver.handler
      Role: !GetAtt DeliverRole.Arn
      Timeout: 60
      RecursiveLoop: Allow
      Events:
        Queue:
          Type: SQS
          Properties:
            Queue: !GetAtt DeliveriesQueue.Arn
            BatchSize: 1
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !If [TwoDeliveries, 2, !Ref DeliveryConcurrency]}

  Heartbeat:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: runbell.handlers.heartbeat.handler
      Role: !GetAtt HeartbeatRole.Arn
      Timeout: 60
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Events:
        Minute:
          Type: ScheduleV2
          Properties:
            ScheduleExpression: cron(* * * * ? *)
            OmitName: true
            RetryPolicy: {MaximumRetryAttempts: 2, MaximumEventAgeInSeconds: 60}

  Admin:
    Type: AWS::Serverless::Function
    DependsOn: Preflight
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: runbell.handlers.admin.handler
      Role: !GetAtt AdminRole.Arn
      Timeout: 29
      MemorySize: 1024
      RecursiveLoop: Allow

  Apply:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      Handler: runbell.handlers.apply.handler
      Role: !GetAtt ApplyRole.Arn
      Timeout: 600
      Layers: [!Ref Compiled]

  # ---- runbell.yaml. Each change makes a new layer, whose ARN updates Definitions. A rollback puts the
  # old layer back on Apply and updates Definitions again.

  Compiled:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: makefile, BuildArchitecture: arm64}
    Properties:
      LayerName: !Sub runbell-${Api}
      ContentUri: .
      CompatibleRuntimes: [python3.13]
      CompatibleArchitectures: [arm64]
      RetentionPolicy: Delete

  # Refuses a build that was made for another stack, before any function that does work is given its code.
  Preflight:
    Type: Custom::Preflight
    Properties:
      ServiceToken: !GetAtt Apply.Arn
      ServiceTimeout: 120
      Compiled: !Ref Compiled
      StageName: !Ref StageName
      WorkerTimeout: !Ref WorkerTimeout
      # A rollback to a release without this resource has that release delete it, as it would Definitions.
      RulePrefix: !Sub runbell-${Api}-none
      Ingest: none

  Definitions:
    Type: Custom::Definitions
    # Only once every function has the new code, which alone can read what is applied.
    DependsOn: [Tick, Worker, Deliver, Heartbeat, Admin, IngestFromRules]
    Properties:
      ServiceToken: !GetAtt Apply.Arn
      ServiceTimeout: 660
      Format: 6  # So that it runs in an upgrade or a rollback, even if the definitions are the same.
      Compiled: !Ref Compiled
      RulePrefix: !Sub runbell-${Api}-
      Ingest: !GetAtt Ingest.Arn
      AlertEmail: !Ref AlertEmail
      BedrockModels: !Ref BedrockModels
      JobRoles: !Ref JobRoles
      JobFunctions: !Ref JobFunctions
      SourceBuckets: !Ref SourceBuckets

  # ---- Permissions. On AWS, sqs:SendMessage* is one action; ministack counts the batch call as another.

  EnginePolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: ["logs:CreateLogStream", "logs:PutLogEvents"], Resource: !GetAtt Logs.Arn}
          - Effect: Allow
            Action: ["dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query", "dynamodb:PutItem",
                     "dynamodb:UpdateItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem"]
            Resource: [!GetAtt Table.Arn, !Sub "${Table.Arn}/index/*"]
          # Any large value of an item is kept in the bucket.
          - {Effect: Allow, Action: ["s3:GetObject", "s3:PutObject"], Resource: !Sub "${Bucket.Arn}/*"}

  # On every role but admin's, so that job code cannot read a token's hash or mint a token.
  NoTokensPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Action: dynamodb:*
            Resource: !GetAtt Table.Arn
            Condition: {"ForAnyValue:StringLike": {"dynamodb:LeadingKeys": ["#token#*"]}}

  IngestRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref EnginePolicy, !Ref NoTokensPolicy]
      Policies:
        - PolicyName: ingest
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sqs:SendMessage*
                Resource: [!GetAtt RunsQueue.Arn, !GetAtt TimersQueue.Arn, !GetAtt EventsDlq.Arn]
              - Effect: Allow
                Action: ["ssm:GetParameter", "ssm:GetParameters"]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/runbell/${AWS::StackName}/*
              - !If
                - HasSourceBuckets
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Ref SourceBuckets
                - !Ref AWS::NoValue
              - !If
                - HasSourceBuckets
                - Effect: Allow  # Only for S3, as it serves an object that this role may read.
                  Action: kms:Decrypt
                  Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
                  Condition: {StringEquals: {"kms:ViaService": !Sub "s3.${AWS::Region}.amazonaws.com"}}
                - !Ref AWS::NoValue

  TickRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref EnginePolicy, !Ref NoTokensPolicy]
      Policies:
        - PolicyName: tick
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt TimersQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage*
                Resource: [!GetAtt RunsQueue.Arn, !GetAtt ExpressQueue.Arn, !GetAtt TimersQueue.Arn,
                           !GetAtt DeliveriesQueue.Arn, !GetAtt DeadQueue.Arn]
              - Effect: Allow  # It admits the runs of pools, which wait while a connection is missing.
                Action: ["ssm:GetParameter", "ssm:GetParameters"]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/runbell/${AWS::StackName}/*
              - Effect: Allow
                Action: s3:DeleteObject
                Resource: !Sub ${Bucket.Arn}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: !If
        - HasWorkerPolicies
        - !Split [",", !Join [",", [!Ref EnginePolicy, !Ref NoTokensPolicy, !Join [",", !Ref WorkerPolicyArns]]]]
        - [!Ref EnginePolicy, !Ref NoTokensPolicy]
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: [!GetAtt RunsQueue.Arn, !GetAtt ExpressQueue.Arn]
              - Effect: Allow
                Action: sqs:SendMessage*
                Resource: [!GetAtt RunsQueue.Arn, !GetAtt ExpressQueue.Arn, !GetAtt TimersQueue.Arn,
                           !GetAtt DeliveriesQueue.Arn, !GetAtt DeadQueue.Arn]
              - Effect: Allow
                Action: ["ssm:GetParameter", "ssm:GetParameters"]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/runbell/${AWS::StackName}/*
              - !If
                - HasSourceBuckets
                - Effect: Allow
                  Action: s3:GetObject
                  Resource: !Ref SourceBuckets
                - !Ref AWS::NoValue
              - !If
                - HasSourceBuckets
                - Effect: Allow  # Only for S3, as it serves an object that this role may read.
                  Action: kms:Decrypt
                  Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
                  Condition: {StringEquals: {"kms:ViaService": !Sub "s3.${AWS::Region}.amazonaws.com"}}
                - !Ref AWS::NoValue
              - !If
                - HasJobRoles
                - Effect: Allow
                  Action: sts:AssumeRole
                  Resource: !Ref JobRoles
                - !Ref AWS::NoValue
              - !If
                - HasJobFunctions
                - Effect: Allow
                  Action: lambda:InvokeFunction
                  Resource: !Ref JobFunctions
                - !Ref AWS::NoValue
              - !If
                - HasBedrockModels
                - Effect: Allow
                  Action: bedrock:InvokeModel
                  Resource: !Ref BedrockModels
                - !Ref AWS::NoValue
              - !If
                - InVpc
                - Effect: Allow  # Lambda itself makes the network interfaces, and asks for these on everything.
                  Action: ["ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:AssignPrivateIpAddresses",
                           "ec2:UnassignPrivateIpAddresses", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets"]
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - InVpc
                - Effect: Deny  # Only calls from the function's own code carry this key.
                  Action: ["ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:AssignPrivateIpAddresses",
                           "ec2:UnassignPrivateIpAddresses"]
                  Resource: "*"
                  Condition: {ArnLike: {"lambda:SourceFunctionArn": "arn:*:lambda:*:*:function:*"}}
                - !Ref AWS::NoValue

  DeliverRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref EnginePolicy, !Ref NoTokensPolicy]
      Policies:
        - PolicyName: deliver
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
                Resource: !GetAtt DeliveriesQueue.Arn
              - Effect: Allow
                Action: sqs:SendMessage*
                Resource: [!GetAtt TimersQueue.Arn, !GetAtt DeliveriesQueue.Arn]
              - Effect: Allow
                Action: kms:Decrypt
                Resource: !GetAtt Key.Arn

  HeartbeatRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref EnginePolicy, !Ref NoTokensPolicy]
      Policies:
        - PolicyName: heartbeat
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ["sns:Publish", "sns:ListSubscriptionsByTopic"]
                Resource: [!Ref Topic, !Ref PeopleTopic]
              - Effect: Allow
                Action: sns:Subscribe  # a person who has no subscription
                Resource: !Ref PeopleTopic
              - Effect: Allow
                Action: sns:GetSubscriptionAttributes  # to learn whether any has a filter
                Resource: "*"
              - Effect: Allow
                Action: "ssm:GetParameter"  # the webhooks of Slack addresses
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/runbell/${AWS::StackName}/*

  AdminRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref EnginePolicy]
      Policies:
        - PolicyName: admin
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sqs:SendMessage*
                Resource: [!GetAtt RunsQueue.Arn, !GetAtt ExpressQueue.Arn, !GetAtt TimersQueue.Arn,
                           !GetAtt DeliveriesQueue.Arn, !GetAtt DeadQueue.Arn]
              - Effect: Allow
                Action: ["ssm:GetParameter", "ssm:GetParameters"]
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/runbell/${AWS::StackName}/*
              - Effect: Allow
                Action: kms:Encrypt
                Resource: !GetAtt Key.Arn
              - !If
                - HasSourceBuckets
                - Effect: Allow  # run.attachment, on a runner
                  Action: s3:GetObject
                  Resource: !Ref SourceBuckets
                - !Ref AWS::NoValue
              - !If
                - HasSourceBuckets
                - Effect: Allow  # Only for S3, as it serves an object that this role may read.
                  Action: kms:Decrypt
                  Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
                  Condition: {StringEquals: {"kms:ViaService": !Sub "s3.${AWS::Region}.amazonaws.com"}}
                - !Ref AWS::NoValue

  ApplyRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: [!Ref EnginePolicy, !Ref NoTokensPolicy]
      Policies:
        - PolicyName: apply
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: sqs:SendMessage*  # It fires an occurrence that is due before it changes the schedule.
                Resource: [!GetAtt RunsQueue.Arn, !GetAtt ExpressQueue.Arn, !GetAtt TimersQueue.Arn]
              - Effect: Allow
                # These cannot be narrowed. A subscription's ARN is random, and only these topics' can be listed.
                Action: ["events:ListRules", "sns:Unsubscribe", "sns:GetSubscriptionAttributes",
                         "sns:SetSubscriptionAttributes"]
                Resource: "*"
              - Effect: Allow
                Action: ["events:PutRule", "events:PutTargets", "events:RemoveTargets", "events:DeleteRule"]
                Resource:
                  - !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/runbell-${Api}-*
                  # The same rules as ministack names them. On AWS these two grant nothing more.
                  - !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/default/runbell-${Api}-*
                  - !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
              - Effect: Allow
                Action: ["sns:ListSubscriptionsByTopic", "sns:Subscribe"]
                Resource: [!Ref Topic, !Ref PeopleTopic]

  # ---- Watching

  Logs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  HeartbeatAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Runbell's heartbeat has stopped, so no alert is being sent. Run runbell doctor.
      Namespace: Runbell
      MetricName: Heartbeat
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: SampleCount
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  RunsDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The worker keeps failing on a message. See the stack's logs.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt RunsDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  TimersDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The tick keeps failing on a message. See the stack's logs.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt TimersDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  DeliveriesDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The deliver function keeps failing on a message. See the stack's logs.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeliveriesDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  EventsDlqAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: An event from an AWS source was not stored, and waits in this queue. See the stack's logs.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt EventsDlq.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  ApiErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: >-
        Runbell answered a request with 5xx. A webhook whose sender does not retry is lost. Run runbell doctor.
      Namespace: AWS/ApiGateway
      MetricName: 5xx
      Dimensions: [{Name: ApiId, Value: !Ref Api}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  # A throttle of admin is a 5xx, and a heartbeat that cannot run has its own alarm.
  IngestThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda refused to run ingest. Raise the account's quota of concurrent executions.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Ingest}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  TickThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda refused to run the tick. Raise the account's quota of concurrent executions.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Tick}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  WorkerThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda refused to run the worker. Raise the account's quota of concurrent executions.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Worker}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  DeliverThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Lambda refused to run the deliver function. Raise the account's quota of concurrent executions.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref Deliver}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]
      OKActions: [!Ref Topic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Runs", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["Runbell", "Succeeded", "Stack", "${AWS::StackName}"],
              ["Runbell", "Dead", "Stack", "${AWS::StackName}"],
              ["Runbell", "Skipped", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Oldest due work, seconds", "stat": "Maximum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["Runbell", "OldestDueSeconds", "Stack", "${AWS::StackName}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Requests", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["AWS/ApiGateway", "Count", "ApiId", "${Api}"],
              ["AWS/ApiGateway", "4xx", "ApiId", "${Api}"],
              ["AWS/ApiGateway", "5xx", "ApiId", "${Api}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Messages waiting", "stat": "Maximum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${RunsQueue.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${ExpressQueue.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${TimersQueue.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeliveriesQueue.QueueName}"],
              ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", "${DeadQueue.QueueName}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Function errors", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["AWS/Lambda", "Errors", "FunctionName", "${Ingest}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Tick}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Worker}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Deliver}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Heartbeat}"],
              ["AWS/Lambda", "Errors", "FunctionName", "${Admin}"]]}},
          {"type": "metric", "width": 12, "height": 6, "properties": {
            "title": "Function throttles", "stat": "Sum", "period": 60, "region": "${AWS::Region}", "metrics": [
              ["AWS/Lambda", "Throttles", "FunctionName", "${Ingest}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Tick}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Worker}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Deliver}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Heartbeat}"],
              ["AWS/Lambda", "Throttles", "FunctionName", "${Admin}"]]}}
        ]}

Outputs:
  Url:
    Description: The base of /hooks, /pings, /v1 and /console.
    Value: !If [HasPublicUrl, !Ref PublicUrl, !GetAtt Api.ApiEndpoint]
  Table:
    Description: Events, runs and all other state.
    Value: !Ref Table
  Topic:
    Description: Alerts and alarms. Subscribe your pager to it.
    Value: !Ref Topic
  PeopleTopic:
    Description: Email to the addresses in runbell.yaml. Subscribe nothing to it yourself, as it carries results.
    Value: !Ref PeopleTopic
  SecretsPrefix:
    Description: A secret is the SSM SecureString PREFIX/WORKSPACE/NAME.
    Value: !Sub /runbell/${AWS::StackName}
  DeadQueue:
    Description: Where dead runs are posted.
    Value: !Ref DeadQueue
  WorkerRole:
    Description: The principal that job roles must trust.
    Value: !GetAtt WorkerRole.Arn
  ApiId:
    Description: For mapping a custom domain.
    Value: !Ref Api
  NotGranted:
    Description: What runbell.yaml names but JobRoles, JobFunctions, BedrockModels and SourceBuckets do not grant.
    Value: !GetAtt Definitions.NotGranted
